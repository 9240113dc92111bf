"""Labels that are held in mask files."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.data.labels.listing import Contents, Instance, Labels
from segtui.data.labels.shades import CREAM
from segtui.data.labels.shapes import encode
from segtui.data.masks.coded import CodedMask, Shade, read_coded
from segtui.data.masks.ids import VOID, Background, DecodedMask, colour_ids, decode_mask, is_framed
from segtui.data.rasters import Raster, open_raster
from segtui.data.rasters.header import strips
from segtui.errors import InputError

_LARGE = 1 << 24  # pixels; `decode_mask` needs over 20 bytes for each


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
        if (coded := self._sparing()) is not None:
            return coded.translated(object_ids(coded, self.void, self.background), np.int32)
        return self._decode().ids

    def contents(self) -> Contents:
        if (coded := self._sparing()) is not None:
            return coded_contents(coded, object_ids(coded, self.void, self.background), self.background == "auto")
        found, recovered = self._decode()
        ids = np.unique(found[found != 0]).tolist()
        objects = [number for number in ids if number > 0]
        framed = self.background == "auto" and is_framed(found)
        shape = found.shape[0], found.shape[1]
        return Contents(shape, objects, zlib.crc32(found.tobytes()), VOID in ids, recovered, framed)

    def masks(self, ids: Iterable[int]) -> Iterator[np.ndarray]:
        if (coded := self._sparing()) is not None:
            yield from coded_objects(coded, object_ids(coded, self.void, self.background), ids)
            return
        found = self._decode().ids
        void = (found == VOID).view(np.int8)
        for number in ids:
            yield (found == number).view(np.int8) - void

    def _raster(self) -> Raster:
        return self.raster or open_raster(self.path, slot="labels")

    def _sparing(self) -> CodedMask | None:
        """The coded mask, for the files that `decode_mask` can't read or would need much memory for."""
        header = self._raster().header
        large = header.shape[0] * header.shape[1] > _LARGE and self.background != "white"
        numbers = header.kind != "picture" and header.bands == 1
        return self.coded() if large or numbers or self.exact or header.slices > 1 else None

    def _decode(self) -> DecodedMask:
        # A dataset has one background, so it is not guessed file by file.
        return decode_mask(self.path, void=self.void, background="white" if self.background == "white" else "black")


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


def object_ids(coded: CodedMask, void: bool = True, background: Background = "auto") -> dict[int, int]:
    """An object id, 0 or VOID for each code, by the rules of `decode_mask`, which look at one file alone."""
    shades = coded.shades
    moved = any(shade.indexed and shade.value and shade.colour == (0, 0, 0) for shade in shades.values())
    if moved and len({shade.colour for shade in shades.values()}) > 1:
        values = {code: s.colour[0] if s.colour and len(set(s.colour)) == 1 else None for code, s in shades.items()}
    else:
        values = {code: shade.value for code, shade in shades.items()}
    if None in values.values():
        colours = np.array([[shade.colour for shade in shades.values()]], np.uint8)
        return dict(zip(shades, colour_ids(colours, void)[0].tolist(), strict=True))
    ids = {code: max(value or 0, VOID) for code, value in values.items()}
    top = 255 if coded.codes.dtype == np.uint8 and max(ids.values()) <= 255 else 65535
    if background == "white":
        top = 255 if max(ids.values()) <= 255 else 65535
        ids, void = {code: top - number for code, number in ids.items()}, False
    if set(ids.values()) <= {0, top} and not (void and any(shade.colour == CREAM for shade in shades.values())):
        return {code: int(number == top) for code, number in ids.items()}
    return {code: VOID if void and number == top else number for code, number in ids.items()}


def coded_contents(coded: CodedMask, ids: Mapping[int, int], judge_frame: bool) -> Contents:
    height, width = coded.codes.shape
    checksum = 0
    for rows in strips(coded.codes.shape):
        checksum = zlib.crc32(coded.translated(ids, np.int32, (rows.start, 0, rows.stop - rows.start, width)), checksum)
    sides = ((0, 0, 1, width), (height - 1, 0, 1, width), (0, 0, height, 1), (0, width - 1, height, 1))
    border = np.concatenate([coded.translated(ids, np.int32, side).ravel() for side in sides])
    objects = sorted({number for number in ids.values() if number > 0})
    recovered = any(shade.approximate for shade in coded.shades.values())
    framed = judge_frame and is_framed(border[None])
    return Contents((height, width), objects, checksum, VOID in ids.values(), recovered, framed)


def coded_objects(coded: CodedMask, ids: Mapping[int, int], wanted: Iterable[int]) -> Iterator[np.ndarray]:
    for number in wanted:
        yield coded.translated({code: VOID if one == VOID else one == number for code, one in ids.items()}, np.int8)


def _slices(raster: Raster) -> str:
    return f"{raster.slices} slice{'s' * (raster.slices != 1)}"
