"""Classes as somebody named them: in the `classes` option, or in a dataset's own files."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from segtui.config.labels import HIGHEST_ID, Mark
from segtui.data.classes import Colour, is_background, parse_colour
from segtui.data.masks.coded import Marking
from segtui.data.names import fold_name, tidy_name
from segtui.errors import InputError


@dataclass(frozen=True, slots=True)
class NamedClass:
    name: str
    id: int
    colour: Colour | None = None  # to draw it in
    values: tuple[int, ...] = ()  # that mark it in masks
    colours: tuple[Colour, ...] = ()  # that mark it in masks
    regions: tuple[str, ...] = ()  # as `Class` has them

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", tidy_name(self.name) or f"class {self.id}")
        object.__setattr__(self, "regions", tuple(dict.fromkeys(map(tidy_name, self.regions))))


@dataclass(frozen=True, slots=True)
class ClassTable:
    source: str  # for messages
    entries: tuple[NamedClass, ...]
    in_order: bool = False  # only a list of names, whose ids are their places
    suggestion: bool = False  # a convention: its classes that do not occur are left out, and it need not be complete
    ignored: tuple[Mark, ...] = ()


def listed(source: str, names: Iterable[str], *, suggestion: bool = False) -> ClassTable:
    entries = tuple(NamedClass(name, place, values=(place,)) for place, name in enumerate(names))
    return ClassTable(source, entries, in_order=not suggestion, suggestion=suggestion)


def from_option(classes: Sequence[str] | Mapping[str, Mark | Sequence[Mark]]) -> ClassTable:
    """A class with several values takes the first as its id. Classes given by colour take the free ids in order."""
    if not isinstance(classes, Mapping):
        return listed("classes", classes)
    marks = {name: [given] if isinstance(given, int | str) else given for name, given in classes.items()}
    values = {name: tuple(mark for mark in given if isinstance(mark, int)) for name, given in marks.items()}
    taken = {given[0] for given in values.values() if given}
    free = (number for number in range(2 * len(marks)) if number not in taken)
    entries = []
    for name, given in marks.items():
        colours = tuple(parse_colour(mark) for mark in given if isinstance(mark, str))
        number = values[name][0] if values[name] else next(free)
        entries.append(NamedClass(name, number, next(iter(colours), None), values[name], colours))
    return ClassTable("classes", tuple(entries))


def drawn_table(
    source: str, categories: Mapping[str, tuple[int | None, str | None]], *, from_zero: bool = False
) -> tuple[ClassTable, dict[str, Marking]]:
    """The table of shapes whose categories each have a number and a name, if anything; and the marking of each.

    A class keeps its number, unless 0 is taken and is needed for the background. Then all move up by one.
    """
    zero = [name or "" for number, name in categories.values() if number == 0]
    shift = int(not any(map(is_background, zero)) and (from_zero or bool(zero)))
    taken = {number + shift for number, _ in categories.values() if number is not None}
    free = (number for number in itertools.count(1) if number not in taken)
    entries: dict[str, NamedClass] = {}
    markings = {}
    for key, (given, name) in categories.items():
        number = next(free) if given is None or given + shift > HIGHEST_ID else given + shift
        name = name or ("object" if len(categories) == 1 and not from_zero else f"class {number}")
        entry = entries.setdefault(fold_name(tidy_name(name)), NamedClass(name, number))
        markings[key] = Marking(entry.id, name=entry.name)
    return ClassTable(source, tuple(entries.values())), markings


def merged(tables: Sequence[ClassTable]) -> ClassTable:
    """The first table, with the classes that only the others have."""
    first, *others = tables
    entries = {fold_name(entry.name): entry for entry in first.entries}
    for source, entry in ((table.source, entry) for table in others for entry in table.entries):
        owners = {one.id: one.name for one in entries.values()}
        if entry.values and fold_name(owners.get(entry.id, entry.name)) != fold_name(entry.name):
            raise InputError(
                f'The value {entry.id} is "{owners[entry.id]}" in {first.source}, but "{entry.name}" in {source}.',
                "Export all splits with the same classes.",
            )
        number = entry.id if entry.id not in owners else max(owners) + 1
        entries.setdefault(fold_name(entry.name), replace(entry, id=number))
    return replace(first, entries=tuple(entries.values()))


def whole_number(value: object) -> int | None:
    """A class id from 7, 7.0, " 7" or 7E+00."""
    text = str(value).strip()
    number = float(text) if re.fullmatch(r"[0-9]+(\.[0-9]*)?([eE]\+?[0-9]{1,2})?", text) else 0.5
    return int(number) if number.is_integer() and number <= HIGHEST_ID else None
