"""Reads masks that a model or another program made into the class ids of a dataset.

What their values and colours mean is decided once for all the files, as one file alone may fit two readings.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np

from segtui.data.classes import IGNORE, format_colour
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.masks.coded import UNCOVERED, CodedMask, Marking
from segtui.data.masks.palette import VOC_IDS
from segtui.data.names import fold_name
from segtui.errors import InputError

Palette = Literal["auto", "index", "colour"]

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_FAR_BELOW_WHITE = 127  # greys that were spread out to be seen reach at least this


class PredictedMasks:
    """They may hold class ids, or be marked as the dataset's own masks are. `files` has the markings of each."""

    def __init__(self, mapping: ClassMapping, files: Iterable[Collection[Marking]], palette: Palette = "auto") -> None:
        files = {frozenset(markings) for markings in files}
        own = {} if mapping.numbers_objects else {s: n for s, n in mapping.ids.items() if s.name is None}
        self._ids, self._any_object = [one.id for one in mapping.classes], mapping.numbers_objects
        self._colours = {s.colour: n for s, n in own.items() if s.colour} | {c.colour: c.id for c in mapping.classes}
        self._values: dict[int | None, int | None] = {
            s.value: n for s, n in own.items() if not s.indexed or n == IGNORE
        }
        self._values.update({n: n for n in self._ids})
        self._names = {fold_name(one.name): one.id for one in mapping.classes}
        objects = [number for number in self._ids if number not in mapping.backgrounds]
        self._in_colour = any(marking.value is None for markings in files for marking in markings)
        palettes = [markings for markings in files if all(marking.indexed for marking in markings)]
        if len(self._ids) == 2 and len(objects) == 1:
            (background,) = mapping.backgrounds
            self._read_white(objects[0], background, mapping, files)
            # A black-and-white picture that was saved with a palette may have its white first.
            two_tone = {marking.colour for markings in palettes for marking in markings} == {_BLACK, _WHITE}
            if palette == "auto" and two_tone and not any(marking.indexed for marking in own):
                palette, self._colours = "colour", {_BLACK: background, _WHITE: objects[0]} | self._colours
        self._by_palette = self._colours_decide(palettes) if palette == "auto" else palette == "colour"

    def read(self, coded: CodedMask) -> tuple[np.ndarray, list[str]]:
        """int16 [H, W] of class ids, with IGNORE for no class, and the values or colours that the dataset lacks."""
        ids, strangers = self.ids(coded)
        return coded.translated(ids, np.int16), strangers

    def ids(self, coded: CodedMask) -> tuple[dict[int, int], list[str]]:
        """The same, as the class id of each code."""
        markings = coded.markings.values()
        if all(marking.indexed for marking in markings):
            by_colour = self._by_palette
        else:  # among colour masks, one that is all black or grey is in colour too
            known = all(self._by_colour(marking) is not None for marking in markings)
            by_colour = any(marking.value is None for marking in markings) or (self._in_colour and known)
        ids = {code: self._id(marking, by_colour) for code, marking in coded.markings.items()}
        strange = [coded.markings[code] for code, number in ids.items() if number is None]
        strangers = [format_colour(one.colour) if by_colour and one.colour else str(one) for one in strange]
        return {code: IGNORE if n is None else n for code, n in ids.items()}, strangers

    def _read_white(
        self, thing: int, background: int, mapping: ClassMapping, files: Iterable[Collection[Marking]]
    ) -> None:
        """255 is the object only in black-and-white masks. Beside the object's own value it marks something else."""
        self._values.setdefault(0, background)
        values = {marking.value for markings in files for marking in markings} - {0, 255}
        marked = {marking.value for marking, number in mapping.ids.items() if number == thing}
        if self._any_object:  # 255 is one more of the objects' numbers, unless it stands far from the rest
            is_object = not 0 < max(filter(None, values), default=0) < _FAR_BELOW_WHITE
        else:
            others = {value for value in values if self._values.get(value) == thing}
            is_object = not others or {255, *others} <= marked or 255 in self._ids
        self._values[255] = thing if is_object else None

    def _colours_decide(self, files: Collection[Collection[Marking]]) -> bool:
        """Programs write their own colours over the right numbers, and renumber palettes under the right colours."""
        markings = {marking for file in files for marking in file}
        if self._any_object or any(len({marking.colour for marking in file}) < len(file) for file in files):
            return False
        if all(marking.colour == _BLACK for marking in markings):  # a palette that was never filled in
            return False
        coloured = {marking: number for marking in markings if (number := self._by_colour(marking)) is not None}
        places = defaultdict(set)
        for marking in coloured:
            places[marking.colour].add(marking.value)
        if any(len(values) > 1 for values in places.values()):
            return True
        if len(coloured) < len(markings):
            return False
        by_index = {marking: self._by_value(marking) for marking in markings}
        if None in by_index.values() or by_index == coloured:
            return True
        marking = min(marking for marking in markings if by_index[marking] != coloured[marking])
        raise InputError(
            f"The predictions' palette can be read in two ways: its entry {marking.value} is class {by_index[marking]} "
            f"by its number, and class {coloured[marking]} by its colour, {format_colour(marking.colour or _BLACK)}.",
            "Set palette=index or palette=colour.",
        )

    def _id(self, marking: Marking, by_colour: bool) -> int | None:
        if marking.name is not None:  # a segment of 3D Slicer
            return self._values.get(0) if marking == UNCOVERED else self._names.get(fold_name(marking.name))
        if not by_colour:
            return self._by_value(marking)
        if (number := self._by_colour(marking)) is not None:
            return number
        number = VOC_IDS.get(marking.colour) if marking.colour else None
        return number if number in self._ids else 1 if self._any_object else None

    def _by_colour(self, marking: Marking) -> int | None:
        if marking.approximate and (colour := marking.colour):
            near = (n for one, n in self._colours.items() if max(abs(np.subtract(one, colour))) <= 40)
            return next(near, None)
        return self._colours.get(marking.colour) if marking.colour else None

    def _by_value(self, marking: Marking) -> int | None:
        value = 255 if marking.approximate and (marking.value or 0) > 215 else marking.value
        return self._values.get(value, 1 if self._any_object else None)
