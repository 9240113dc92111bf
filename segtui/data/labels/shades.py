"""Decides whether a dataset's masks go by value or by colour, and which of their shades are one and the same."""

from __future__ import annotations

from collections.abc import Sequence

from segtui.data.classes import Colour
from segtui.data.labels.class_tables import ClassTable
from segtui.data.masks.coded import Shade
from segtui.data.masks.palette import CREAM
from segtui.errors import InputError

_SAME_COLOUR = 40  # how far JPEG may move a flat colour
_DARK = 32  # greys below this are ids, as nobody would choose them to be seen


def marks_of(shades: Sequence[Shade], table: ClassTable) -> dict[Shade, int | Colour]:
    """The value of each shade, or else the colour of each."""
    declared = {colour for entry in table.entries for colour in entry.colours}
    colours = _steady_colours(shades, declared)
    indexed = [shade for shade in shades if shade.indexed]
    greys = all(_is_grey(colours[shade]) for shade in shades if not shade.indexed)
    if (declared and all(colour in declared or colour == CREAM for colour in colours.values())) or (
        declared and not any(entry.values for entry in table.entries)
    ):
        by_colour = True
    elif greys and _indices_are_ids(indexed):
        return {one: (one.value or 0) if one.indexed else _value(one, colours[one]) for one in shades}
    else:
        by_colour = not all(map(_is_grey, colours.values()))
    if not by_colour:
        return {shade: _value(shade, colours[shade]) for shade in shades}
    if deep := [shade for shade in shades if colours[shade] is None]:
        message = f"The classes go by colour, but some masks hold numbers such as {deep[0]}."
        raise InputError(message, "Save all masks in one way, and give classes in that way.")
    return {shade: colour for shade, colour in colours.items() if colour}


def _value(shade: Shade, colour: Colour | None) -> int:
    return colour[0] if colour else shade.value or 0


def _is_grey(colour: Colour | None) -> bool:
    return colour is None or len(set(colour)) == 1


def _indices_are_ids(indexed: Sequence[Shade]) -> bool:
    """PNG optimisers and GIF writers renumber palettes, each file in its own way. Then the colours decide."""
    colours = {shade.colour for shade in indexed}
    if len({shade.value for shade in indexed}) < len(indexed):
        return False
    if len(colours) < len(indexed):  # a palette that was never filled in, unless black has moved from file to file
        return sum(shade.colour == (0, 0, 0) for shade in indexed) > 1 and len(colours) <= 2
    if all(colour and _is_grey(colour) and colour[0] < _DARK for colour in colours):
        return False
    return all(shade.value == 0 for shade in indexed if shade.colour == (0, 0, 0))


def _steady_colours(shades: Sequence[Shade], declared: set[Colour]) -> dict[Shade, Colour | None]:
    """A colour that was recovered from a blurred mask joins the nearest exact one, or the first like it."""
    colours = {shade: shade.colour for shade in shades if not shade.approximate}
    anchors = sorted({(0, 0, 0), (255, 255, 255), *declared, *filter(None, colours.values())})
    for shade in shades:
        if shade.approximate and (colour := shade.colour):
            distance, nearest = min((max(abs(a - b) for a, b in zip(one, colour, strict=True)), one) for one in anchors)
            colours[shade] = nearest if distance <= _SAME_COLOUR else colour
            if distance > _SAME_COLOUR:
                anchors.append(colour)
    return colours
