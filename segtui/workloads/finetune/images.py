"""A labelled image as `finetune` sees it: objects without classes, and pixels in 8-bit colour."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset import Slice
from segtui.data.masks import VOID
from segtui.data.rasters.intensity import Intensity


@dataclass(frozen=True, slots=True)
class ObjectImage:
    slice: Slice
    intensity: Intensity
    with_crowds: bool = False

    @property
    def count(self) -> int:
        return self.slice.counts.objects + self.with_crowds * self.slice.counts.crowds

    @property
    def has_void(self) -> bool:
        height, width = self.slice.shape
        return sum(self.slice.pixels.values()) < height * width

    @property
    def pixels_digest(self) -> str:
        """Changes with anything that `read_rgb` depends on."""
        raster, digest = self.slice.raster, self.slice.digest
        all_bands = self.intensity.bands in ((0, 1, 2), tuple(range(raster.bands)))
        if raster.dtype == np.uint8 and all_bands and not any(self.intensity.each):
            return digest
        return hashlib.sha256(f"{digest} {self.intensity}".encode()).hexdigest()[:32]

    def read_rgb(self) -> np.ndarray:
        """uint8 [H, W, 3], scaled like the rest of its dataset."""
        return self.intensity.for_showing(self.slice.raster).to_rgb(self.slice.read_raw())

    def masks(self, places: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """For these objects, or all, an int8 [H, W] map: 1 on the object, 0 off it, and VOID where nobody said."""
        objects = self.slice.read_instances(or_classes=True) or ()
        masks = [one.mask for one in objects if self.with_crowds or not one.crowd]
        around = (
            np.where(self.slice.read_labels() == IGNORE, np.int8(VOID), np.int8(0)) if self.has_void else np.int8(0)
        )
        for place in range(self.count) if places is None else places:
            yield np.ascontiguousarray(np.where(masks[place].to_array(), np.int8(1), around))
