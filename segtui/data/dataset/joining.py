"""Makes one dataset of several: classes are matched by name, and a later label of an image replaces the earlier."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from segtui.data.classes import IGNORE, Class, is_background, is_made_up
from segtui.data.dataset.scan import ScannedFile
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.class_match import MOST_NAMED, ClassMatch, is_numbered, join_classes, renamed
from segtui.data.names import fold_name
from segtui.errors import InputError
from segtui.units import some_names


@dataclass(frozen=True)
class Member:
    """A file on its way to becoming a case."""

    name: str
    split: str
    file: ScannedFile
    is_sparse: bool  # its empty slices are unlabelled
    part: int = 0  # the place of the dataset that its labels are from
    suffix: str = ""  # makes its name unique
    earlier: Member | None = None  # whose labels it replaces, or lies over if its own are partial


@dataclass(frozen=True)
class Part:
    """One dataset, read by itself."""

    place: Path
    members: Sequence[Member]
    mapping: ClassMapping
    is_named: bool  # something lists its classes, so one that it lacks is not merely absent from its images
    renames: Mapping[str, str]


def join_members(parts: Sequence[Part]) -> tuple[list[Member], int]:
    """Those of the first dataset lead, in their order. Also gives how many images had their labels replaced."""
    members, replaced = list(parts[0].members), set()
    for number, part in enumerate(parts[1:], 1):
        places: dict[str, list[int]] = {}
        for place, one in enumerate(members):
            places.setdefault(one.file.digest, []).append(place)
        names = {one.name + one.suffix for one in members}
        for new in part.members:
            if new.file.digest not in places:
                members.append(replace(_with_coco_id(new, None), part=number, suffix=_free(new.name, part, names)))
            for place in places.get(new.file.digest, ()):
                old = members[place]
                split = new.split if old.split == "train" else old.split
                is_taken = split != old.split and any((one.split, one.name) == (split, old.name) for one in members)
                suffix = _free(old.name, part, names) if is_taken else old.suffix
                file = _with_coco_id(new, old.file.item.coco_id).file
                members[place] = Member(old.name, split, file, new.is_sparse, number, suffix, old)
                replaced.add(place)
    if not any(one.split == "train" for one in members):
        raise InputError("Every image is held out by one of the datasets.", "Leave out the one that holds them out.")
    return members, len(replaced)


def _with_coco_id(member: Member, coco_id: str | None) -> Member:
    """Only the first dataset's ids are kept, as the others count from the same numbers."""
    return replace(member, file=replace(member.file, item=replace(member.file.item, coco_id=coco_id)))


def _free(name: str, part: Part, taken: set[str]) -> str:
    """A suffix with which the name is not yet taken. It then is."""
    counted = (f" ({part.place.stem} {count})" for count in itertools.count(2))
    suffix = next(one for one in itertools.chain(["", f" ({part.place.stem})"], counted) if name + one not in taken)
    taken.add(name + suffix)
    return suffix


def join_mappings(parts: Sequence[Part], kept: Sequence[Class] = ()) -> list[ClassMapping]:
    """That of each dataset, with the classes of all. The first also has everybody's notes and problems.

    The classes in `kept`, a model's, keep their ids.
    """
    renames = {former: name for part in parts for former, name in part.renames.items()}
    parts = [replace(one, mapping=replace(one.mapping, classes=renamed(one.mapping.classes, renames))) for one in parts]
    first, kept = parts[0].mapping, renamed(kept, renames)
    classes, tables = first.classes, [{one.id: one.id for one in first.classes}]
    notes, problems = dict(first.notes), dict(first.problems)
    for number, part in enumerate(parts[1:], 2):
        match = _match(classes, part.mapping.classes, _has_bare_values(part))
        own = {**part.mapping.notes, **_doubts(classes, part, match)}
        notes |= {f"{key}-{number}": f"{part.place}: {text}" for key, text in own.items() if key != "ignore"}
        problems |= {f"{key}-{number}": problem for key, problem in part.mapping.problems.items()}
        if "ignore" not in own and IGNORE in part.mapping.ids.values():  # what the first lacks may be here
            notes.pop("ignore", None)
        classes, tables = match.classes, [*tables, dict(match.ids)]
    if kept:
        match = _match(kept, classes, all(map(_has_bare_values, parts)))
        if pairs := _unlike_names(kept, classes, match.ids):
            notes["model-classes"] = f"Classes that are taken to be the model's, though not by name: {pairs}."
        classes, tables = match.classes, [{old: match.ids[new] for old, new in one.items()} for one in tables]
    mappings = []
    for part, table in zip(parts, tables, strict=True):
        ids = {marking: table.get(number, number) for marking, number in part.mapping.ids.items()}
        mappings.append(replace(part.mapping, classes=classes, ids=ids))
    return [replace(mappings[0], notes=notes, problems=problems), *mappings[1:]]


def _has_bare_values(part: Part) -> bool:
    mapping = part.mapping
    are_ids = all(number in (marking.value, IGNORE) for marking, number in mapping.ids.items())
    return are_ids and not (part.is_named or mapping.numbers_objects)


def _match(known: Sequence[Class], more: Sequence[Class], bare: bool) -> ClassMatch:
    """Masks that happen to hold two of many values were read as background and object, which they are not."""
    if bare and len(known) > 2 and len(more) <= 2:
        more = [replace(one, name=f"class {one.id}") for one in more]
    return join_classes(known, more)


def _doubts(known: Sequence[Class], part: Part, match: ClassMatch) -> dict[str, str]:
    notes, own, before = {}, part.mapping.classes, {one.id: one for one in known}
    shared = [one for one in own if match.ids[one.id] in before]
    if pairs := _unlike_names(known, shared, match.ids) or _numbered(shared):
        notes["matched-by-id"] = (
            f"Classes that one side does not name, so they are matched by id alone: {pairs}. If the datasets number "
            "them differently, name them in a classes.txt beside the masks."
        )
    added = [one.name for one in match.classes if one.id not in before]
    lacking = [one.name for one in known if part.is_named and one.id not in match.ids.values()]
    sides = [f"only it has {some_names(added, MOST_NAMED)}"] * bool(added)
    sides += [f"it lacks {some_names(lacking, MOST_NAMED)}"] * bool(lacking)
    if sides:
        notes["some-classes"] = (
            f"Beside the datasets before it, {', and '.join(sides)}. Where such things are in a dataset that lacks "
            "their class, the model learns them as something else. If two names mean one class, spell them alike."
        )
    return notes


def _unlike_names(known: Sequence[Class], more: Sequence[Class], ids: Mapping[int, int]) -> str:
    names = {one.id: one.name for one in known}
    pairs = [(one.name, names[ids[one.id]]) for one in more if ids[one.id] in names]
    guessed = [pair for pair in pairs if any(map(is_made_up, pair)) and not any(map(is_background, pair))]
    return some_names([f"{a} as {b}" for a, b in guessed if fold_name(a) != fold_name(b)], MOST_NAMED)


def _numbered(classes: Sequence[Class]) -> str:
    return some_names([one.name for one in classes if is_numbered(one.name)], MOST_NAMED)
