"""Decides whether a dataset's masks go by value or by colour, and which of their markings are one and the same."""

from __future__ import annotations

from collections.abc import Sequence

from segtui.data.classes import Colour
from segtui.data.labels.class_tables import ClassTable
from segtui.data.masks.coded import Marking
from segtui.data.masks.palette import CREAM
from segtui.errors import InputError

_SAME_COLOUR = 40  # how far JPEG may move a flat colour
_DARK = 32  # greys below this are ids, as nobody would choose them to be seen


def marks_of(markings: Sequence[Marking], table: ClassTable) -> dict[Marking, int | Colour]:
    """The value of each marking, or else the colour of each."""
    declared = {colour for entry in table.entries for colour in entry.colours}
    colours = _steady_colours(markings, declared)
    indexed = [marking for marking in markings if marking.indexed]
    greys = all(_is_grey(colours[marking]) for marking in markings if not marking.indexed)
    all_declared = all(colour in declared or colour == CREAM for colour in colours.values())
    if not (declared and (all_declared or not any(entry.values for entry in table.entries))):
        if greys and _indices_are_ids(indexed):
            return {one: (one.value or 0) if one.indexed else _value(one, colours[one]) for one in markings}
        if all(map(_is_grey, colours.values())):
            return {one: _value(one, colours[one]) for one in markings}
    if deep := [marking for marking in markings if colours[marking] is None]:
        message = f"The classes go by colour, but some masks hold numbers such as {deep[0]}."
        raise InputError(message, "Save all masks in one way, and give classes in that way.")
    return {marking: colour for marking, colour in colours.items() if colour}


def _value(marking: Marking, colour: Colour | None) -> int:
    return colour[0] if colour else marking.value or 0


def _is_grey(colour: Colour | None) -> bool:
    return colour is None or len(set(colour)) == 1


def _indices_are_ids(indexed: Sequence[Marking]) -> bool:
    """PNG optimisers and GIF writers renumber palettes, each file in its own way. Then the colours decide."""
    colours = {marking.colour for marking in indexed}
    if len({marking.value for marking in indexed}) < len(indexed):
        return False
    if len(colours) < len(indexed):  # a palette that was never filled in, unless black has moved from file to file
        return sum(marking.colour == (0, 0, 0) for marking in indexed) > 1 and len(colours) <= 2
    if all(colour and _is_grey(colour) and colour[0] < _DARK for colour in colours):
        return False
    return all(marking.value == 0 for marking in indexed if marking.colour == (0, 0, 0))


def _steady_colours(markings: Sequence[Marking], declared: set[Colour]) -> dict[Marking, Colour | None]:
    """A colour that was recovered from a blurred mask joins the nearest exact one, or the first like it."""
    colours = {marking: marking.colour for marking in markings if not marking.approximate}
    anchors = sorted({(0, 0, 0), (255, 255, 255), *declared, *filter(None, colours.values())})
    for marking in markings:
        if marking.approximate and (colour := marking.colour):
            distance, nearest = min((max(abs(a - b) for a, b in zip(one, colour, strict=True)), one) for one in anchors)
            colours[marking] = nearest if distance <= _SAME_COLOUR else colour
            if distance > _SAME_COLOUR:
                anchors.append(colour)
    return colours
