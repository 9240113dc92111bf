"""Which of the predictions' file names belongs to which image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from segtui.data.dataset import Dataset, Sample
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, raster_stem
from segtui.units import some_names


@dataclass(frozen=True)
class NameMatch:
    names: dict[Path, str]  # by image file
    missing: dict[Path, str]  # why each other image that is to be scored has none
    ambiguous: dict[Path, str]  # those of them that have none because names repeat
    extra: list[str]  # names that no image of any split has
    advice: str


def match_names(names: Iterable[str], dataset: Dataset, scored: Sequence[Sample], suffix: str = "") -> NameMatch:
    """A prediction is named as its image or its label file is. Folders decide between files of one name."""
    by_stem = defaultdict(list)
    for name in names:
        by_stem[_stem(name).removesuffix(fold_name(suffix))].append(name)
    wanted = {sample.path: sample.group for sample in scored}
    images = {sample.path: (split, sample) for split, samples in dataset.splits.items() for sample in samples}
    claims: defaultdict[str, list[tuple[tuple[int, bool], Path]]] = defaultdict(list)
    ambiguous = {}
    unknown = set(by_stem)
    for path, (split, sample) in images.items():
        stems = {_stem(path.name), fold_name(sample.group.rpartition("/")[2]), _label_stem(sample)} & by_stem.keys()
        unknown -= stems
        fits = {name: fit for stem in stems for name in by_stem[stem] if (fit := _fit(name, split, sample)) is not None}
        best = sorted(name for name, fit in fits.items() if fit == max(fits.values()))
        if len(best) == 1:
            claims[best[0]].append(((fits[best[0]], path in wanted), path))
        elif best and path in wanted:
            ambiguous[path] = f"{wanted[path]} has more than one prediction: {some_names(best)}."
    found = {}
    for name, own in claims.items():
        strongest = max(strength for strength, _ in own)
        rivals = [path for strength, path in own if strength == strongest]
        if len(rivals) == 1:
            found[rivals[0]] = name
        elif rivals[0] in wanted:
            rivalry = f"{name} could be the prediction of {some_names([wanted[path] for path in rivals])}."
            ambiguous |= dict.fromkeys(rivals, rivalry)
    extra = sorted(name for stem in unknown for name in by_stem[stem])
    others = sorted({images[path][0] for path in found if path not in wanted})
    if extra:
        advice = f"No image has the name of {some_names(extra)}: rename them, or set name_suffix."
    elif others and not found.keys() & wanted.keys():
        advice = f"The predictions are of other images: set split={others[0]}."
    else:
        advice = "Give each image one mask, of the same name and in the same folders."
    missing = {path: f"{group} has no prediction." for path, group in wanted.items() if path not in found}
    return NameMatch(found, missing | ambiguous, ambiguous, extra, advice)


def _stem(name: str) -> str:
    path = Path(fold_name(name).replace("\\", "/"))
    return raster_stem(path) if path.name.endswith(RASTER_SUFFIXES) else path.name


def _label_stem(sample: Sample) -> str:
    name = sample.labels.path.name
    return _stem(name) if name.lower().endswith(RASTER_SUFFIXES) else ""


def _fit(name: str, split: str, sample: Sample) -> int | None:
    """The name's folders that the image's path has too, less those that it has not. None if they rule it out."""
    folders = set(Path(fold_name(name).replace("\\", "/")).parent.parts)
    telling = set(fold_name(sample.group).split("/")[:-1])
    if folders and telling and not folders & telling:
        return None
    own = {split, *telling, *map(fold_name, sample.path.parent.parts)}
    return len(folders & own) - len(folders - own)
