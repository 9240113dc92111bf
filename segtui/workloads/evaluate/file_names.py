"""Which of the predictions' file names belongs to which image."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from segtui.data.dataset import Case, Dataset, Slice
from segtui.data.formats.folders import IMAGE_FOLDERS, split_called
from segtui.data.names import fold_name
from segtui.data.rasters import RASTER_SUFFIXES, raster_stem
from segtui.units import some_names

Fit = tuple[int, int, bool]  # the greater, the likelier that a name is an image's


@dataclass(frozen=True)
class NameMatch:
    names: dict[Path, str]  # by image file
    missing: dict[Path, str]  # why each other image that is to be scored has none
    ambiguous: dict[Path, str]  # those of them that have none because names repeat
    extra: list[str]  # names that no image of any split has
    advice: str


def match_names(names: Iterable[str], dataset: Dataset, scored: Sequence[Slice], suffix: str = "") -> NameMatch:
    """A prediction is named as its image or its label file is. Folders decide between files of one name."""
    by_stem, parts = defaultdict(list), {name: _parts(name) for name in names}
    for name in parts:
        by_stem[_stem(name).removesuffix(fold_name(suffix))].append(name)
    wanted = {sample.path: sample.case.name for sample in scored}
    images = {case.path: (split, case) for split, cases in dataset.splits.items() for case in cases}
    claims: defaultdict[str, list[tuple[tuple[Fit, bool], Path]]] = defaultdict(list)
    ambiguous = {}
    unknown = set(by_stem)
    namesakes = Counter((path.parent, _stem(path.name)) for path in images)
    for path, (split, case) in images.items():
        own_names = _stem(path.name), fold_name(path.name), fold_name(case.name.rpartition("/")[2])
        stems = {*own_names, _label_stem(case)} & by_stem.keys()
        unknown -= stems
        place = _Place(case, split if len(dataset.splits) > 1 else None, namesakes[path.parent, own_names[0]] > 1)
        fits = {name: fit for stem in stems for name in by_stem[stem] if (fit := place.fit(parts[name])) is not None}
        closest = max(fits.values(), default=None)
        best = sorted(name for name, fit in fits.items() if fit == closest)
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
    if path.name.endswith(".seg.nrrd"):  # as 3D Slicer saves its labels
        return path.name.removesuffix(".seg.nrrd")
    return raster_stem(path) if path.name.endswith(RASTER_SUFFIXES) else path.name


def _label_stem(case: Case) -> str:
    name = case.labels[0].path.name
    return _stem(name) if name.lower().endswith(RASTER_SUFFIXES) else ""


def _parts(name: str) -> tuple[str, ...]:
    return Path(fold_name(name).replace("\\", "/")).parts


class _Place:
    """Where an image lies. `split` is None in a dataset without splits. A `namesake` differs only in its suffix."""

    def __init__(self, case: Case, split: str | None, namesake: bool) -> None:
        self._parts, self._split, self._namesake = _parts(str(case.path)), split, namesake
        self._telling = set(fold_name(case.name).split("/")[:-1])
        self._own = {*self._telling, *self._parts[:-1], split}

    def fit(self, parts: tuple[str, ...]) -> Fit | None:
        """First by the name's folders that the image has too, less those that it has not. None if they rule it out."""
        folders = set(parts[:-1])
        strange, lacking = folders - self._own, self._telling - folders
        if (folders and self._telling and lacking == self._telling) or (strange and lacking - {*IMAGE_FOLDERS}):
            return None
        if self._split and {*map(split_called, strange)} - {None, self._split}:
            return None
        in_order = len(parts) if parts[:-1] == self._parts[-len(parts) : -1] else 0
        return len(folders) - 2 * len(strange), in_order, self._namesake and parts[-1].startswith(self._parts[-1])
