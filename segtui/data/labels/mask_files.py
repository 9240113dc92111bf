"""Labels that are held in mask files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.data.labels.listing import Labels, Shape
from segtui.data.labels.shapes import encode
from segtui.data.masks.coded import CodedMask, Marking
from segtui.data.masks.ids import object_ids, read_inverted
from segtui.data.masks.reading import read_coded
from segtui.data.rasters import Raster, open_raster
from segtui.errors import InputError


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: Path
    on_white: bool = False  # its background is white, so it is read inverted
    exact: bool = False  # the format's masks are never blurred
    raster: Raster | None = None  # once it is fitted to its image
    slice: int | None = None

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[MaskFile]]:
        """A TIFF's planes may be bands or slices. They are slices if image and mask have as many, and else bands."""
        mask = open_raster(self.path, slot="labels")
        planes = image.header.open_planes
        if mask.header.open_planes and mask.header.open_planes in (planes, image.slices):
            mask = open_raster(self.path, planes="slices", slot="labels")
        if planes and mask.slices in (1, planes):
            more = [part.path for part in image.more]
            image = open_raster(image.path, more, planes="slices" if mask.is_stack else "bands")
        if mask.slices != image.slices:
            message = f"{image.path} has {_slices(image)}, but its labels in {self.path} have {_slices(mask)}."
            raise InputError(message, "Give each slice a mask.")
        if mask.geometry.orientation not in (None, image.geometry.orientation) and image.geometry.orientation:
            raise InputError(
                f"{image.path} has the orientation {image.geometry.orientation}, but its labels in {self.path} have "
                f"{mask.geometry.orientation}, so their voxels may not line up.",
                "Resample the labels onto the image, or copy its header to them if they do line up.",
            )
        indices = range(mask.slices) if mask.is_stack else [None]
        return image, [replace(self, raster=mask, slice=index) for index in indices]

    def coded(self, *, exact: bool = False) -> CodedMask:
        raster = self.raster or open_raster(self.path, slot="labels")
        return (read_inverted if self.on_white else read_coded)(raster, self.slice, exact=exact or self.exact)

    def instances(self) -> None:
        return None

    def object_markings(self) -> None:
        return None

    def object_map(self) -> np.ndarray:
        """int32 [H, W] of object numbers, with 0 and VOID, going by this one file."""
        coded = self.coded()
        return coded.translated(object_ids(coded, inverted=self.on_white), np.int32)


@dataclass(frozen=True, slots=True)
class ClassesAndObjects:
    """Two masks of one image, as VOC and Cityscapes have: one of classes, and one that numbers the objects."""

    classes: MaskFile
    objects: MaskFile
    first_object: int = 1  # lower ids are regions such as road or sky

    @property
    def path(self) -> Path:
        return self.objects.path

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        (image, classes), (_, objects) = self.classes.fitted(image), self.objects.fitted(image)
        if classes[0].raster and objects[0].raster and classes[0].raster.shape != objects[0].raster.shape:
            raise InputError(f"{self.classes.path} and {self.path} differ in size.", "Make both at the image's size.")
        return image, [ClassesAndObjects(*pair, self.first_object) for pair in zip(classes, objects, strict=True)]

    def coded(self, *, exact: bool = False) -> CodedMask:
        return self.classes.coded(exact=exact)

    def instances(self) -> list[Shape]:
        ids = self.objects.object_map()
        return [Shape(marking, encode(ids == number)) for number, marking in self._markings(ids).items()]

    def object_markings(self) -> list[tuple[Marking, bool]]:
        return [(marking, False) for marking in self._markings(self.objects.object_map()).values()]

    def _markings(self, ids: np.ndarray) -> dict[int, Marking]:
        """An object has the class of most of its pixels."""
        coded, inside = self.coded(), ids >= self.first_object
        pairs, counts = np.unique(ids[inside].astype(np.int64) << 16 | coded.codes[inside], return_counts=True)
        commonest = {pair >> 16: coded.markings[pair & 0xFFFF] for pair in pairs[np.argsort(counts)].tolist()}
        return dict(sorted(commonest.items()))


def _slices(raster: Raster) -> str:
    return f"{raster.slices} slice{'s' * (raster.slices != 1)}"
