"""Opens a dataset: lists it, decodes every file once, and gives its labels classes."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from segtui.config.labels import LabelOptions
from segtui.data.classes import Class
from segtui.data.dataset.case import Case
from segtui.data.dataset.checks import find_warnings
from segtui.data.dataset.copies import find_copies
from segtui.data.dataset.dataset import Dataset
from segtui.data.dataset.empty_slices import find_sparse, only_painted
from segtui.data.dataset.groups import find_groups
from segtui.data.dataset.no_data import no_data_values
from segtui.data.dataset.numbering import values_are
from segtui.data.dataset.scaling import choose_intensity
from segtui.data.dataset.scan import ScannedFile, scan, with_planes_numbered
from segtui.data.formats.layouts import list_splits
from segtui.data.formats.reader import Splits
from segtui.data.labels.class_mapping import ClassMapping, map_classes
from segtui.data.labels.class_tables import ClassTable, from_option, merged
from segtui.data.labels.listing import Listing, passing_over_test
from segtui.data.rasters import raster_stem
from segtui.data.rasters.familiar import Familiar
from segtui.errors import InputError


class Report(Protocol):
    """The part of a job's reporter that is needed here."""

    def phase(self, name: str, total: float | None = None, unit: str = "") -> None: ...
    def step(self, *, advance: float = 1) -> None: ...
    def warn(self, key: str, message: str) -> None: ...


def open_dataset(options: LabelOptions, report: Report, *, known: Sequence[Class] = (), strict: bool = True) -> Dataset:
    """Finds the dataset, decodes all of it, and warns of what looks wrong.

    Colours and names that the dataset does not number itself take their ids from `known`, a model's classes. Unless
    `strict`, labels that fit no class are a warning and not an error.
    """
    report.phase("list data")
    dataset = read_dataset(list_splits(options), options, report, known=known, strict=strict)
    for key, message in find_warnings(dataset).items():
        report.warn(key, message)
    return dataset


def read_dataset(
    listings: Splits,
    options: LabelOptions,
    report: Report,
    *,
    known: Sequence[Class] = (),
    strict: bool = True,
    void: bool = True,
) -> Dataset:
    """Decodes the listed files, and warns of nothing. Without `void`, no object's number means unlabelled."""
    report.phase("check data", sum(len(listing.images) for listing in listings.values()), "files")
    files: dict[str, list[ScannedFile]] = {}
    for split, listing in listings.items():
        with passing_over_test(split, Path(listing.source), listings["train"].passed_over):
            files[split] = scan(listing, lambda: report.step(advance=1))
    listings = {split: listings[split] for split in files}
    files = with_planes_numbered(files)
    every = [file for own in files.values() for file in own]
    sparse, mapping = find_sparse(every, _map_classes(listings, every, options, known, void), options.empty_slices)
    if strict and mapping.problems:
        raise next(iter(mapping.problems.values()))

    names = {split: _names(listings[split], files[split]) for split in files}
    copies, relatives = find_copies(files, names)
    grouping, groups = find_groups(files, names, relatives, options.group_by)
    splits: dict[str, list[Case]] = {split: [] for split in files}
    for split, cases in splits.items():
        for file, name, group in zip(files[split], names[split], groups[split], strict=True):
            counts = [one.counted(mapping) for one in file.contents]
            case = Case(name, group, file.raster, file.digest, mapping, file.labels, counts, file.item.coco_id)
            cases.append(only_painted(case, file) if id(file) in sparse else case)
    intensity, why = choose_intensity(list(files.values()), listings["train"].channel_names, mapping, options)
    familiar = Familiar.of((file.look for file in files["train"]), intensity)
    return Dataset(listings, mapping, intensity, splits, copies, familiar, grouping, why)


def _map_classes(
    listings: Splits, files: Sequence[ScannedFile], options: LabelOptions, known: Sequence[Class], void: bool
) -> ClassMapping:
    masks = [(file.item.labels.path, one.pixels) for file in files for one in file.contents]
    table = _class_table(listings.values(), options)
    if table and table.suggestion and all(one.value in (255, *table.ignored) for _, found in masks for one in found):
        table = replace(table, ignored=())  # other data in Cityscapes' layout, whose ids are all void there
    no_data, notes = no_data_values(files, table, options.ignore)
    listings["train"].notes |= notes
    ignore = [*options.ignore, *no_data]
    objects, unsure = {"objects": True, "classes": False}.get(options.mask_values), False
    if objects is None and any(listing.numbers_objects for listing in listings.values()):
        objects = True
    elif objects is None and len(table.entries if table else ()) <= 2 and len(known) <= 2:  # nobody has named classes
        meaning = values_are(files, ignore)
        # A model that learnt from numbered objects settles the doubt.
        unsure = meaning == "either" and not any(one.name == "object" for one in known)
        if meaning != "classes" and not unsure:
            objects = True
            listings["train"].notes["numbered-objects"] = (
                "The masks number their objects, so all are one class. mask_values=objects hides this warning. "
                "If each value is a class, set mask_values=classes."
            )
    mapping = map_classes(masks, table, ignore=ignore, objects=objects, known=known, void=void)
    if not unsure or mapping.problems:
        return mapping
    path, values = max(masks, key=lambda mask: len(mask[1]))
    problem = InputError(
        f"The masks' values could be classes, or could number objects: {path} has {len(values) - 1:,}, and most are "
        "in one piece.",
        "Set mask_values=objects if each is one object. If they are classes, name them or set mask_values=classes.",
    )
    return replace(mapping, problems={"numbered-objects": problem})


def _class_table(listings: Collection[Listing], options: LabelOptions) -> ClassTable | None:
    """The `classes` option comes before the dataset's own names, of which the training split's come first."""
    own = [listing.table for listing in listings if listing.table]
    if not options.classes:
        return merged(own) if own else None
    table = from_option(options.classes)
    if own and not own[0].suggestion and len(table.entries) <= len(own[0].entries):  # its own classes, renamed
        return replace(table, ignored=own[0].ignored)
    return table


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
