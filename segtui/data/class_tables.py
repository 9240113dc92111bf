"""Classes as somebody named them: in the `classes` option, or in a dataset's own files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from segtui.config.labels import Mark
from segtui.data.classes import Colour, parse_colour


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    id: int
    colour: Colour | None = None  # to draw it in
    values: tuple[int, ...] = ()  # that mark it in masks
    colours: tuple[Colour, ...] = ()  # that mark it in masks


@dataclass(frozen=True, slots=True)
class ClassTable:
    source: str  # for messages
    entries: tuple[Entry, ...]
    in_order: bool = False  # only a list of names, whose ids are their places
    suggestion: bool = False  # a convention: its classes that do not occur are left out, and it need not be complete
    ignored: tuple[Mark, ...] = ()


def listed(source: str, names: Iterable[str], *, suggestion: bool = False) -> ClassTable:
    entries = tuple(Entry(name, place, values=(place,)) for place, name in enumerate(names))
    return ClassTable(source, entries, in_order=not suggestion, suggestion=suggestion)


def from_option(classes: Sequence[str] | Mapping[str, Mark | Sequence[Mark]], source: str = "classes") -> ClassTable:
    """A class with several values takes the first as its id. Classes given by colour take the free ids in order."""
    if not isinstance(classes, Mapping):
        return listed(source, classes)
    marks = {name: [given] if isinstance(given, int | str) else given for name, given in classes.items()}
    values = {name: tuple(mark for mark in given if isinstance(mark, int)) for name, given in marks.items()}
    taken = {given[0] for given in values.values() if given}
    free = (number for number in range(2 * len(marks)) if number not in taken)
    entries = []
    for name, given in marks.items():
        colours = tuple(parse_colour(mark) for mark in given if isinstance(mark, str))
        number = values[name][0] if values[name] else next(free)
        entries.append(Entry(name, number, next(iter(colours), None), values[name], colours))
    return ClassTable(source, tuple(entries))
