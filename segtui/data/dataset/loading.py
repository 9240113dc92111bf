"""Opens a dataset: lists it, decodes every file once, and gives its labels classes."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from segtui.config.labels import LabelOptions
from segtui.data.classes import IGNORE, Class
from segtui.data.dataset.checks import find_warnings, why_untrainable
from segtui.data.dataset.copies import Copies, find_copies
from segtui.data.dataset.marking import Marking, map_listed_classes, read_marking, says_what_values_mean
from segtui.data.dataset.samples import Sample
from segtui.data.dataset.scan import ScannedFile, intensity_of, scan
from segtui.data.formats.layouts import list_splits
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Listing
from segtui.data.names import fold_name
from segtui.data.rasters import raster_stem
from segtui.data.rasters.familiar import Familiar
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError


class Report(Protocol):
    """The part of a job's reporter that is needed here."""

    def phase(self, name: str, total: float | None = None, unit: str = "") -> None: ...
    def step(self, *, advance: float = 1) -> None: ...
    def warn(self, key: str, message: str) -> None: ...


@dataclass(frozen=True)
class Dataset:
    listings: Mapping[str, Listing]  # by split: train, and val and test if there are any
    mapping: ClassMapping
    intensity: Intensity
    splits: Mapping[str, list[Sample]]
    copies: Sequence[Copies] = field(default_factory=list)
    familiar: Familiar | None = None  # what the training split's images look like

    @property
    def format(self) -> str:
        return self.listings["train"].format

    @property
    def classes(self) -> tuple[Class, ...]:
        return self.mapping.classes

    @property
    def train(self) -> list[Sample]:
        """All of a dataset that has no splits."""
        return self.splits["train"]

    @property
    def val(self) -> list[Sample]:
        return self.splits.get("val", [])

    @property
    def test(self) -> list[Sample]:
        return self.splits.get("test", [])

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The folders and files that were used, and then those that were passed over."""
        used: dict[tuple[Path, str], list[str]] = {}
        for split, listing in self.listings.items():
            roles = [(listing.root, "images"), (listing.label_source, "labels"), *((f, "index") for f in listing.files)]
            for path, role in roles:
                if path is not None:
                    used.setdefault((path, role), []).append(split)
        rows = [{"role": role, "split": ", ".join(splits), "path": str(path)} for (path, role), splits in used.items()]
        passed = {path: why for listing in self.listings.values() for path, why in listing.passed_over.items()}
        paths = {path for path, _ in used}
        return rows + [
            {"role": "passed over", "path": str(path), "why": why} for path, why in passed.items() if path not in paths
        ]

    @property
    def category_ids(self) -> dict[str, int]:
        """The class id of each COCO category id, by the last split that has it. A category need have no object."""
        named = {fold_name(one.name): one.id for one in self.classes}
        return {
            key: number
            for listing in self.listings.values()
            for key, shade in listing.categories.items()
            if (number := self.mapping.ids.get(shade, named.get(fold_name(shade.name or "")))) is not None
        }

    @property
    def untrainable(self) -> InputError | None:
        """Why no model can be trained and scored on it: it has one class, or one image."""
        return why_untrainable(self)


def open_dataset(options: LabelOptions, report: Report, *, known: Sequence[Class] = (), strict: bool = True) -> Dataset:
    """Finds the dataset, decodes all of it, and warns of what looks wrong.

    Colours and names that the dataset does not number itself take their ids from `known`, a model's classes. Unless
    `strict`, labels that fit no class are a warning and not an error.
    """
    report.phase("list data")
    listings = list_splits(options)
    report.phase("check data", sum(len(listing.images) for listing in listings.values()), "files")
    files: dict[str, list[ScannedFile[Marking]]] = {}
    for split, listing in list(listings.items()):
        try:
            files[split] = scan(listing, read_marking, lambda count: report.step(advance=count))
        except InputError as error:
            if split != "test":
                raise
            del listings[split]
            listings["train"].passed_over[Path(listing.source)] = error.message

    mapping = map_listed_classes(listings.values(), files.values(), options, known)
    if strict and mapping.problems:
        raise next(iter(mapping.problems.values()))
    names = {split: _names(listings[split], files[split]) for split in files}
    copies, kin = find_copies(files, names)
    counting = mapping if says_what_values_mean(options, listings.values()) else None
    splits: dict[str, list[Sample]] = {split: [] for split in files}
    for split, samples in splits.items():
        for file, name, relatives in zip(files[split], names[split], kin[split], strict=True):
            samples += _samples(file, name, relatives, mapping, counting)
    intensity = intensity_of(list(files.values()), options.bands)
    familiar = Familiar.of((file.look for file in files["train"]), intensity)
    dataset = Dataset(listings, mapping, intensity, splits, copies, familiar)
    for key, message in find_warnings(dataset).items():
        report.warn(key, message)
    return dataset


def _names(listing: Listing, files: Sequence[ScannedFile]) -> list[str]:
    paths = [file.item.image for file in files]
    if not paths:
        raise InputError(f"{listing.source} lists no images.", "Check that the export is complete.")
    if listing.root is None or not all(path.is_relative_to(listing.root) for path in paths):
        listing.root = Path(os.path.commonpath({path.absolute().parent for path in paths}))
        paths = [path.absolute() for path in paths]
    stems = [
        file.item.name or (path.parent.relative_to(listing.root) / raster_stem(path)).as_posix()
        for file, path in zip(files, paths, strict=True)
    ]
    repeats = {stem: itertools.count(1) for stem, count in Counter(stems).items() if count > 1}
    return [f"{stem} ({next(repeats[stem])})" if stem in repeats else stem for stem in stems]


def _samples(
    file: ScannedFile[Marking], name: str, kin: str, mapping: ClassMapping, counting: ClassMapping | None
) -> list[Sample]:
    samples = []
    for index, digest, labels, found in file.slices():
        pixels: Counter[int] = Counter()
        for shade, count in found.pixels.items():
            pixels[mapping.ids[shade]] += count
        del pixels[IGNORE]
        samples.append(
            Sample(
                group=name,
                slice=index,
                raster=file.raster,
                labels=labels,
                mapping=mapping,
                digest=digest,
                labels_digest=found.digest(mapping),
                pixels=dict(sorted(pixels.items())),
                objects=found.count_objects(counting),
                kin=kin,
                recovered=any(shade.approximate for shade in found.pixels),
                coco_id=file.item.coco_id,
            )
        )
    return samples
