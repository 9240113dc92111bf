"""Reads masks that a model or another program made into the class ids of a dataset."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.masks.coded import Shade
from segtui.data.masks.palette import VOC_IDS
from segtui.data.masks.reading import read_coded
from segtui.data.rasters import open_raster
from segtui.data.rasters.header import Planes
from segtui.errors import InputError


class PredictedMask(NamedTuple):
    labels: np.ndarray  # int16 [H, W] of class ids; IGNORE where the file has no class
    strangers: dict[str, int]  # the pixels of each value or colour that the dataset does not know


def read_predicted(path: Path, mapping: ClassMapping, slice: int | None = None) -> PredictedMask:
    """The file, or a slice of it. It may hold class ids, or be marked as the dataset's own masks are."""
    planes: Planes = "auto" if slice is None else "slices"
    raster = open_raster(path, planes=planes, slot="predicted")
    if (slice or 0) >= raster.slices or (slice is None and raster.is_stack):
        wanted = "one image" if slice is None else f"a stack with at least {slice + 1}"
        raise InputError(f"{path} has {raster.slices} slices, but its labels are {wanted}.", "Give each slice a mask.")
    coded = read_coded(raster, slice)
    known, shades = _Known(mapping), list(coded.shades.values())
    # A palette's colours come first, as programs renumber palettes; but only if they are all the dataset's own.
    coloured = [known.by_colour(shade) for shade in shades]
    by_colour = all(shade.indexed for shade in shades) and None not in coloured and len(set(coloured)) == len(shades)
    if len(shades) == 1 and shades[0].value and shades[0].colour == (0, 0, 0):  # a palette that was never filled in
        by_colour = False
    if by_colour or any(shade.value is None for shade in shades):
        found = [known.by_voc_colour(one) if own is None else own for one, own in zip(shades, coloured, strict=True)]
    else:
        found = [known.by_value(shade) for shade in shades]
    ids = dict(zip(coded.shades, found, strict=True))
    strangers = {str(coded.shades[code]): coded.counts[code] for code, number in ids.items() if number is None}
    labels = coded.translated({code: IGNORE if number is None else number for code, number in ids.items()}, np.int16)
    return PredictedMask(labels, strangers)


class _Known:
    def __init__(self, mapping: ClassMapping) -> None:
        own = {} if mapping.numbers_objects else {s: n for s, n in mapping.ids.items() if s.name is None}
        self._ids = [one.id for one in mapping.classes]
        self._colours = {s.colour: n for s, n in own.items() if s.colour} | {c.colour: c.id for c in mapping.classes}
        self._values = {s.value: n for s, n in own.items() if not s.indexed or n == IGNORE} | {n: n for n in self._ids}
        objects = [number for number in self._ids if number not in mapping.backgrounds]
        if len(self._ids) == 2 and len(objects) == 1:  # black and white, whatever the ids
            (background,) = mapping.backgrounds
            self._values = {0: background} | self._values | {255: objects[0]}
        self._any_object = mapping.numbers_objects

    def by_colour(self, shade: Shade) -> int | None:
        if shade.approximate and (colour := shade.colour):
            near = (n for one, n in self._colours.items() if max(abs(np.subtract(one, colour))) <= 40)
            return next(near, None)
        return self._colours.get(shade.colour) if shade.colour else None

    def by_voc_colour(self, shade: Shade) -> int | None:
        number = VOC_IDS.get(shade.colour) if shade.colour else None
        return number if number in self._ids else 1 if self._any_object else None

    def by_value(self, shade: Shade) -> int | None:
        value = 255 if shade.approximate and (shade.value or 0) > 215 else shade.value
        return self._values.get(value, 1 if self._any_object else None)
