"""Labels that are held in mask files."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.data.labels.listing import Contents, Instance, Labels
from segtui.data.labels.shapes import encode
from segtui.data.masks.coded import CodedMask, Shade
from segtui.data.masks.ids import VOID, Background, is_framed, read_objects
from segtui.data.masks.reading import read_coded
from segtui.data.rasters import Raster, open_raster
from segtui.data.rasters.header import strips
from segtui.errors import InputError


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: Path
    void: bool = True
    background: Background = "auto"
    exact: bool = False  # the format's masks are never blurred
    raster: Raster | None = None  # once it is fitted to its image
    slice: int | None = None

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[MaskFile]]:
        """A TIFF's planes may be bands or slices. They are slices if image and mask have as many, and else bands."""
        mask = self._raster()
        planes = image.header.open_planes
        if mask.header.open_planes and mask.header.open_planes in (planes, image.slices):
            mask = open_raster(self.path, planes="slices", slot="labels")
        if planes and mask.slices in (1, planes):
            more = [part.path for part in image.more]
            image = open_raster(image.path, more, planes="slices" if mask.is_stack else "bands")
        if mask.slices != image.slices:
            message = f"{image.path} has {_slices(image)}, but its labels in {self.path} have {_slices(mask)}."
            raise InputError(message, "Give each slice a mask.")
        if mask.header.orientation not in (None, image.header.orientation) and image.header.orientation:
            raise InputError(
                f"{image.path} has the orientation {image.header.orientation}, but its labels in {self.path} have "
                f"{mask.header.orientation}, so their voxels may not line up.",
                "Resample the labels onto the image, or copy its header to them if they do line up.",
            )
        indices = range(mask.slices) if mask.is_stack else [None]
        return image, [replace(self, raster=mask, slice=index) for index in indices]

    def coded(self, *, exact: bool = False) -> CodedMask:
        return read_coded(self._raster(), self.slice, exact=exact or self.exact)

    def instances(self) -> None:
        return None

    def object_shades(self) -> None:
        return None

    def object_map(self) -> np.ndarray:
        """int32 [H, W] of the ids in `contents`, with 0 and VOID."""
        coded, ids = self._objects()
        return coded.translated(ids, np.int32)

    def contents(self) -> Contents:
        return coded_contents(*self._objects(), judge_frame=self.background == "auto")

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        return coded_objects(*self._objects(), ids)

    def _raster(self) -> Raster:
        return self.raster or open_raster(self.path, slot="labels")

    def _objects(self) -> tuple[CodedMask, dict[int, int]]:
        white = self.background == "white"
        return read_objects(self._raster(), self.slice, void=self.void, white=white, exact=self.exact)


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

    def instances(self) -> list[Instance]:
        ids = self.objects.object_map()
        return [Instance(shade, encode(ids == number)) for number, shade in self._shades(ids).items()]

    def object_shades(self) -> list[Shade]:
        return list(self._shades(self.objects.object_map()).values())

    def _shades(self, ids: np.ndarray) -> dict[int, Shade]:
        """An object has the class of most of its pixels."""
        coded, inside = self.coded(), ids >= self.first_object
        pairs, counts = np.unique(ids[inside].astype(np.int64) << 16 | coded.codes[inside], return_counts=True)
        commonest = {pair >> 16: coded.shades[pair & 0xFFFF] for pair in pairs[np.argsort(counts)].tolist()}
        return dict(sorted(commonest.items()))

    def contents(self) -> Contents:
        found = self.objects.contents()
        ids = [number for number in found.ids if number >= self.first_object]
        return replace(found, ids=ids, framed=found.framed and self.first_object == 1)

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        return self.objects.masks(ids)


def coded_contents(coded: CodedMask, ids: Mapping[int, int], judge_frame: bool) -> Contents:
    height, width = coded.codes.shape
    checksum = 0
    for rows in strips(coded.codes.shape):
        strip = coded.translated(ids, np.int32, (rows.start, 0, rows.stop - rows.start, width))
        checksum = zlib.crc32(strip.tobytes(), checksum)
    sides = ((0, 0, 1, width), (height - 1, 0, 1, width), (0, 0, height, 1), (0, width - 1, height, 1))
    border = np.concatenate([coded.translated(ids, np.int32, side).ravel() for side in sides])
    objects = sorted({number for number in ids.values() if number > 0})
    framed = judge_frame and is_framed(border[None])
    return Contents((height, width), objects, checksum, VOID in ids.values(), coded.recovered, framed)


def coded_objects(coded: CodedMask, ids: Mapping[int, int], wanted: Iterable[int]) -> Iterator[np.ndarray]:
    void = coded.translated({code: VOID if one == VOID else 0 for code, one in ids.items()}, np.int8)
    for number in wanted:
        mask = void.copy()
        for code in (code for code, one in ids.items() if one == number):
            mask += coded.codes == code  # several times faster than looking each pixel up in a table
        yield mask


def _slices(raster: Raster) -> str:
    return f"{raster.slices} slice{'s' * (raster.slices != 1)}"
