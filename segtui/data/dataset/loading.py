"""Opens a dataset: lists it, decodes every file once, and gives its labels classes."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from segtui.config.labels import LabelOptions
from segtui.data.classes import Class
from segtui.data.dataset.case import Case, laid_over
from segtui.data.dataset.checks import find_warnings
from segtui.data.dataset.copies import Copies, find_copies
from segtui.data.dataset.dataset import Dataset
from segtui.data.dataset.empty_slices import find_sparse, only_painted
from segtui.data.dataset.groups import Grouping, find_groups
from segtui.data.dataset.joining import Member, Part, join_mappings, join_members
from segtui.data.dataset.no_data import no_data_values
from segtui.data.dataset.numbering import values_are
from segtui.data.dataset.scaling import choose_intensity
from segtui.data.dataset.scan import ScannedFile, scan, with_planes_numbered
from segtui.data.dataset.sources import Source, list_sources, place_of
from segtui.data.formats.reader import Splits
from segtui.data.labels.class_mapping import ClassMapping, map_classes
from segtui.data.labels.class_tables import ClassTable, from_option, merged
from segtui.data.labels.listing import Listing, passing_over_test
from segtui.data.rasters import raster_stem
from segtui.data.rasters.familiar import Familiar
from segtui.errors import InputError

Value = TypeVar("Value")


class Report(Protocol):
    """The part of a job's reporter that is needed here."""

    def phase(self, name: str, total: float | None = None, unit: str = "") -> None: ...
    def step(self, *, advance: float = 1) -> None: ...
    def warn(self, key: str, message: str) -> None: ...


def open_dataset(options: LabelOptions, report: Report, *, known: Sequence[Class] = (), strict: bool = True) -> Dataset:
    """Finds the datasets, decodes all of them as one, and warns of what looks wrong.

    Colours and names that the dataset does not number itself take their ids from `known`, a model's classes. Unless
    `strict`, labels that fit no class are a warning and not an error.
    """
    report.phase("list data")
    return warned_of(read_sources(list_sources(options), report, known=known, strict=strict), report)


def warned_of(dataset: Dataset, report: Report) -> Dataset:
    for key, message in find_warnings(dataset).items():
        report.warn(key, message)
    return dataset


def read_sources(
    sources: Sequence[Source],
    report: Report,
    *,
    known: Sequence[Class] = (),
    kept: Sequence[Class] = (),
    strict: bool = True,
    void: bool = True,
) -> Dataset:
    """Decodes the listed files as one dataset, and warns of nothing.

    The classes in `kept` are among its own, with their ids. Without `void`, no object's number means unlabelled.
    """
    report.phase("check data", sum(len(one.images) for source in sources for one in source.listings.values()), "files")
    parts: list[Part] = []
    for source in sources:
        parts.append(part := _read_part(source, report, join_mappings(parts)[0].classes if parts else known, void))
        if strict and part.mapping.problems:
            raise next(iter(part.mapping.problems.values()))
    mappings, (members, replaced) = join_mappings(parts, kept), join_members(parts)
    members = [replace(one, file=replace(one.file, mapping=mappings[one.part])) for one in members]

    options, listings = sources[0].options, sources[0].listings
    _, grouping, own_groups = _relate(parts[0].members, options.group_by) if len(parts) > 1 else ([], None, [])
    copies, grouping, groups = _relate(members, options.group_by, grouping, will_split="val" not in listings)
    cases = [_case(member, group, mappings) for member, group in zip(members, groups, strict=True)]
    first = [replace(case, group=group) for case, group in zip(cases, own_groups, strict=False)]

    files = _by_split(members, [one.file for one in members])
    intensity, why = choose_intensity(list(files.values()), listings["train"].channel_names, options)
    familiar = Familiar.of((file.look for file in files["train"]), intensity)
    dataset = Dataset(listings, mappings[0], intensity, _by_split(members, cases), copies, familiar, grouping, why)
    if len(parts) == 1:
        return dataset
    later = [source.listings for source in sources[1:]]
    return replace(dataset, later=later, first=_by_split(parts[0].members, first), replaced=replaced)


def _read_part(source: Source, report: Report, known: Sequence[Class], void: bool) -> Part:
    options, listings = source
    files: dict[str, list[ScannedFile]] = {}
    for split, listing in list(listings.items()):
        with passing_over_test(split, Path(listing.source), listings["train"].passed_over):
            files[split] = scan(listing, lambda: report.step(advance=1))
        if split not in files:
            del listings[split]
    files = with_planes_numbered(files)
    every = [file for own in files.values() for file in own]
    sparse, mapping = find_sparse(every, _map_classes(listings, every, options, known, void), options.empty_slices)
    members = [
        Member(name, split, file, id(file) in sparse)
        for split, own in files.items()
        for name, file in zip(_names(listings[split], own), own, strict=True)
    ]
    table = _class_table(listings.values(), options)
    is_named = bool(table and not table.suggestion) or listings["train"].format == "labelme"
    return Part(place_of(options), members, mapping, is_named, listings["train"].renames)


def _by_split(members: Sequence[Member], values: Iterable[Value]) -> dict[str, list[Value]]:
    """From a value for each member."""
    splits: dict[str, list[Value]] = {"train": [], "val": [], "test": []}
    for member, value in zip(members, values, strict=True):
        splits[member.split].append(value)
    return {split: own for split, own in splits.items() if own}


def _relate(
    members: Sequence[Member], group_by: str, grouping: Grouping | None = None, will_split: bool = False
) -> tuple[list[Copies], Grouping | None, list[str]]:
    """The copies among them, how their names are grouped, and the group of each."""
    files = _by_split(members, (one.file for one in members))
    names = _by_split(members, (one.name + one.suffix for one in members))
    own_names = [name for own in _by_split(members, (one.name for one in members)).values() for name in own]
    copies, relatives = find_copies(files, names, will_split)
    grouping, groups = find_groups(files, names, own_names, relatives, group_by, grouping)
    left = {split: iter(own) for split, own in groups.items()}
    return copies, grouping, [next(left[one.split]) for one in members]


def _case(member: Member, group: str, mappings: Sequence[ClassMapping]) -> Case:
    file, mapping = member.file, mappings[member.part]
    case = Case(
        member.name + member.suffix,
        group,
        file.raster,
        file.digest,
        mapping,
        file.labels,
        [one.counted(mapping) for one in file.contents],
        file.item.coco_id,
        look=file.look,
        has_objects=mapping.numbers_objects or any(one.objects is not None for one in file.contents),
        is_relabelled=member.earlier is not None,
    )
    if member.earlier and file.item.is_partial:
        return laid_over(case, _case(member.earlier, group, mappings))
    return only_painted(case, file) if member.is_sparse else case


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
