"""Labels that are held in mask files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segtui.data.instances import Instances
from segtui.data.labels.listing import Labels, Shape
from segtui.data.labels.shapes import packed
from segtui.data.masks.coded import CodedMask, grey
from segtui.data.masks.ids import object_ids, read_inverted
from segtui.data.masks.planes import has_class_planes, plane_numbers, read_planes
from segtui.data.masks.reading import read_coded
from segtui.data.rasters import Raster, open_raster
from segtui.errors import InputError

_MOST_UNNAMED_PLANES = 200  # more are a volume, which is not read whole to find that out


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: Path
    on_white: bool = False  # its background is white, so it is read inverted
    exact: bool = False  # the format's masks are never blurred
    # Pairs of a stored value and the value to read it as, which is negative for one that is ignored.
    renumbered: tuple[tuple[int, int], ...] = ()
    raster: Raster | None = None  # once it is fitted to its image
    slice: int | None = None
    first_plane: int | None = None  # the value of its first plane, if it has a plane for each class

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[MaskFile]]:
        """The image and the mask each say what the other's planes are, and must lie on one grid."""
        mask = open_raster(self.path, slot="labels").onto(image)
        if mask.header.series != image.header.series:
            pages = _as_slices(mask)
            if image.is_stack or mask.header.series > 1 or pages.slices != image.header.series:
                message = f"{image.path} has {image.header.series} series, but {self.path} has {mask.header.series}."
                raise InputError(message, "Give each series a mask, or save each as a file of its own.")
            return image, [replace(self, raster=pages, slice=image.series)]
        if image.series is not None:
            mask = open_raster(self.path, slot="labels", series=image.series)
        image, mask = _settle_planes(image, mask)
        if mask.slices != image.slices:
            message = f"{image.path} has {_slices(image)}, but its labels in {self.path} have {_slices(mask)}."
            raise InputError(message, "Give each slice a mask.")
        if mask.shape == image.shape and (difference := image.grid_difference(mask)):  # the scan compares sizes
            raise InputError(
                f"The labels in {self.path} do not lie on the grid of {image.path}: they have {difference}.",
                "Resample the labels onto the image, or copy its header to them if they do line up.",
            )
        first_plane = 1 if has_class_planes(mask) else None
        indices = range(mask.slices) if mask.is_stack else [None]
        return image, [replace(self, raster=mask, slice=index, first_plane=first_plane) for index in indices]

    def coded(self, *, exact: bool = False) -> CodedMask:
        raster = self.raster or open_raster(self.path, slot="labels")
        if self.first_plane is not None:
            return read_planes(raster, self.slice, self.first_plane)
        coded = (read_inverted if self.on_white else read_coded)(raster, self.slice, exact=exact or self.exact)
        if not (values := dict(self.renumbered)):
            return coded
        markings = {
            code: marking if marking.value is None else grey(values.get(marking.value, marking.value))
            for code, marking in coded.markings.items()
        }
        return replace(coded, markings=markings, by_look=None)

    def instances(self) -> None:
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
        """An object has the class of most of its pixels."""
        ids, coded = self.objects.object_map(), self.coded()
        inside = ids >= self.first_object
        pairs, counts = np.unique(ids[inside].astype(np.int64) << 16 | coded.codes[inside], return_counts=True)
        commonest = {pair >> 16: coded.markings[pair & 0xFFFF] for pair in pairs[np.argsort(counts)].tolist()}
        masks = Instances.of_labels(ids, dict.fromkeys(commonest, 1)).masks
        numbered = zip(sorted(commonest), masks, strict=True)
        return [Shape(commonest[number], packed(mask), value=number) for number, mask in numbered]


def _settle_planes(image: Raster, mask: Raster) -> tuple[Raster, Raster]:
    """Planes that a TIFF leaves open are slices if image and mask have as many, and else bands and classes."""
    stack, masks = _as_slices(image), _as_slices(mask)
    planes = mask.with_bands(mask.header.open_planes)
    if masks.is_stack and masks.slices == stack.slices and not _are_classes(planes, image):
        return stack, masks
    if image.is_stack and masks.slices == image.slices and not image.header.open_planes:
        return image, masks
    if mask.header.open_planes and mask.is_stack and _numbers(planes) is not None:
        mask = planes
    return image if mask.is_stack else image.with_bands(image.header.open_planes), mask


def _as_slices(raster: Raster) -> Raster:
    return raster.with_planes("slices") if raster.header.open_planes or raster.header.open_channels else raster


def _are_classes(planes: Raster, image: Raster) -> bool:
    """For a mask that has as many planes as its image. Slices of a volume hardly ever mark each pixel exactly once."""
    if not (image.header.open_planes or image.header.open_channels) or (numbers := _numbers(planes)) is None:
        return False
    if not numbers.all() and image.header.open_channels and len(np.unique(numbers)) > 2:
        raise InputError(
            f"The {planes.bands} planes of {planes.path} never overlap, so they could be one for each class, or one "
            f"for each plane of {image.path}.",
            "Save one class id for each pixel. If the planes are slices, save the image with the axes ZYX.",
        )
    return bool(numbers.all())


def _numbers(planes: Raster) -> np.ndarray | None:
    return plane_numbers(planes.read()) if 1 < planes.bands <= _MOST_UNNAMED_PLANES else None


def _slices(raster: Raster) -> str:
    return f"{raster.slices} slice{'s' * (raster.slices != 1)}"
