"""A mask file as it is stored: a code for each pixel, and the value or colour that each code stands for.

Nothing is decided here about classes, background or void. That takes the whole dataset, in `class_mapping`.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segtui.data.classes import Colour, format_colour
from segtui.data.instances import Instances
from segtui.data.rasters.header import Window, strips, within


class Marking(NamedTuple):
    """What some pixels are marked with. A grey has a value and a colour, and a drawn shape has a name."""

    value: int | None = None
    colour: Colour | None = None
    name: str | None = None
    indexed: bool = False  # the value is a place in a palette
    approximate: bool = False  # recovered from a blurred mask

    def __str__(self) -> str:
        if self.name is not None:
            return f'"{self.name}"'
        return format_colour(self.colour) if self.value is None and self.colour else str(self.value)


UNCOVERED = Marking(name="")  # where no shape was drawn


@dataclass(frozen=True)
class CodedMask:
    codes: np.ndarray  # uint8 or uint16 [H, W], and uint32 only for more codes than that holds
    markings: Mapping[int, Marking]  # of each code that occurs
    counts: Mapping[int, int]
    deep: bool = False  # stored as numbers of more than 8 bits
    # Where a palette index or a paint means nothing outside its dataset, one file by itself goes by these.
    by_look: Mapping[int, Marking] | None = None

    @classmethod
    def counted(cls, codes: np.ndarray, markings: Mapping[int, Marking]) -> CodedMask:
        counts = count_codes(codes)
        return cls(codes, {code: markings[code] for code in counts}, counts)

    @property
    def recovered(self) -> bool:
        """From a blurred mask, so its outlines are estimates and its smallest objects may be lost."""
        return any(marking.approximate for marking in self.markings.values())

    def pixels(self) -> dict[Marking, int]:
        totals: dict[Marking, int] = {}
        for code, marking in self.markings.items():
            totals[marking] = totals.get(marking, 0) + self.counts[code]
        return totals

    def instances(self, class_ids: Mapping[int, int]) -> Instances:
        """An object for each of these codes. Its "value" comes from its marking, so it is the same in every slice."""
        objects = Instances.of_labels(self.codes, class_ids)
        markings = (self.markings[code] for code in objects.properties["value"].tolist())
        values = [int.from_bytes(bytes(one.colour or ())) << 32 if one.value is None else one.value for one in markings]
        return replace(objects, properties={"value": np.array(values, np.int64)})

    def checksum(self) -> int:
        # Stopped runs hold this checksum, and with it the name that the type had when they began.
        total = zlib.crc32(repr(sorted(self.markings.items())).replace("Marking(", "Shade(").encode())
        for rows in strips(self.codes.shape):
            total = zlib.crc32(self.codes[rows].tobytes(), total)
        return total

    def translated(self, numbers: Mapping[int, int], dtype: type, window: Window | None = None) -> np.ndarray:
        """The window, with each code replaced by its number."""
        table: np.ndarray = np.zeros(max(numbers, default=0) + 1, dtype)
        table[list(numbers)] = list(numbers.values())
        codes = self.codes[within(window, self.codes.shape)]
        out: np.ndarray = np.empty(codes.shape, dtype)
        for rows in strips(codes.shape):
            out[rows] = table[codes[rows]]
        return out


def is_blank(marking: Marking) -> bool:
    """Whether it is what labels hold before anybody paints on them."""
    return marking == UNCOVERED or (
        marking.name is None and (marking.value == 0 or marking == Marking(None, (0, 0, 0)))
    )


def grey(value: int) -> Marking:
    return Marking(value, (value, value, value) if 0 <= value <= 255 else None)


def coloured(colour: list[int]) -> Marking:
    red, green, blue = colour
    return grey(red) if red == green == blue else Marking(colour=(red, green, blue))


def count_codes(codes: np.ndarray) -> dict[int, int]:
    totals = np.zeros(256 if codes.dtype == np.uint8 else int(codes.max(initial=0)) + 1, np.int64)
    for rows in strips(codes.shape):
        totals += np.bincount(codes[rows].ravel(), minlength=len(totals))
    return {int(code): int(totals[code]) for code in np.flatnonzero(totals)}
