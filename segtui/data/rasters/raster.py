"""One image file or a stack of slices, in the file's own number type: pictures, TIFF and scans alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from segtui.data.images import IMAGE_SUFFIXES, MAX_PIXELS, is_predicted, list_files
from segtui.data.rasters import pictures
from segtui.data.rasters.geometry import Geometry, grid_difference
from segtui.data.rasters.header import Header, Planes, Window, strips, within
from segtui.data.rasters.recent import recent
from segtui.data.rasters.storage import (
    DICOM_SUFFIXES,
    METAIMAGE_SUFFIXES,
    NRRD_SUFFIXES,
    dicom_files,
    is_dicom_image,
    may_be_dicom,
)
from segtui.errors import InputError

if TYPE_CHECKING:
    from segtui.data.rasters.grids import Turn

NIFTI_SUFFIXES = (".nii", ".nii.gz")
SCAN_SUFFIXES = (*NIFTI_SUFFIXES, *NRRD_SUFFIXES, *METAIMAGE_SUFFIXES, *DICOM_SUFFIXES)
RASTER_SUFFIXES = (*sorted(IMAGE_SUFFIXES), *SCAN_SUFFIXES)

_PREDICTED_PICTURES = ("overlays", "ids", "yolo", "labelme", "coco-frames")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True, slots=True)
class Raster:
    """Made by `open_raster`. It holds no open file, so it can be pickled."""

    path: Path  # a file, or the folder of a DICOM series
    header: Header
    planes: Planes = "auto"
    slot: str = "image"  # of `recent`
    more: tuple[Raster, ...] = ()  # files that hold further bands, as nnU-Net keeps them
    series: int | None = None  # which of the file's images it is, where the file has several
    turn: Turn | None = None  # from the file's own grid to the header's

    @property
    def shape(self) -> tuple[int, int]:
        return self.header.shape

    @property
    def slices(self) -> int:
        return self.header.slices

    @property
    def is_stack(self) -> bool:
        return self.slices > 1

    @property
    def is_photo(self) -> bool:
        """An ordinary 8-bit picture in one file."""
        return self.header.kind == "picture" and self.dtype == np.uint8 and not self.more

    @property
    def bands(self) -> int:
        return sum(part.header.bands for part in (self, *self.more))

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(part.header.dtype for part in (self, *self.more)))

    @property
    def geometry(self) -> Geometry:
        return self.header.geometry

    def read(self, slice: int | None = 0, window: Window | None = None) -> np.ndarray:
        """[h, w, bands]. The windows and slices of one file, read one after another, decode it only once."""
        if not 0 <= (index := slice or 0) < self.slices:
            raise IndexError(f"{self.path} has no slice {index}.")
        if self.series is None and self.header.series > 1:
            message = f"{self.path} holds {self.header.series} separate images (series), where one is needed."
            raise InputError(message, "Save each series as a file of its own.")
        rows, columns = within(window, self.shape)
        if (rows.stop - rows.start) * (columns.stop - columns.start) > MAX_PIXELS:
            message = f"{self.path} is {self.shape[1]}x{self.shape[0]} pixels."
            raise InputError(message, f"The limit is {MAX_PIXELS // 1_000_000} million pixels: cut it into tiles.")
        if self.header.kind == "tiff":
            from segtui.data.rasters import tiff

            pixels = tiff.read_pixels(self.path, self.planes, self.slot, self.series or 0, index, rows, columns)
        elif self.header.is_scan:
            pixels = self._of_scan(index, rows, columns)
        elif window is None:
            pixels = pictures.read_pixels(self.path)
        else:
            pixels = recent(self.slot, self.path, None, lambda: pictures.read_pixels(self.path))[rows, columns].copy()
        return np.dstack([pixels, *(part.read(index, window) for part in self.more)]) if self.more else pixels

    def read_slices(self, slices: range, window: Window) -> np.ndarray:
        """[slices, h, w, bands]."""
        if not self.header.is_scan:
            return np.stack([self.read(index, window) for index in slices])
        pixels = self._of_scan(slice(slices.start, slices.stop), *within(window, self.shape))
        more = [part.read_slices(slices, window) for part in self.more]
        return np.concatenate([pixels, *more], -1) if more else pixels

    def _of_scan(self, *place: int | slice) -> np.ndarray:
        voxels, slope, offset = recent(self.slot, self.path, (self.header, self.turn), self._decode_scan)
        pixels = voxels[place].astype(self.header.dtype, order="C")
        return pixels if (slope, offset) == (1, 0) else pixels * np.float32(slope) + np.float32(offset)

    def _decode_scan(self) -> tuple[np.ndarray, float, float]:
        """[slices, H, W, bands], with the slope and offset of its values. Compressed files can't seek."""
        from segtui.data.rasters import dicom, itk, nifti

        stored, slope, offset = self.turn.stored if self.turn else self.header, 1.0, 0.0
        if stored.kind == "nifti":
            voxels, slope, offset = nifti.load(self.path)
        else:
            voxels = dicom.load(stored) if stored.kind == "dicom" else itk.load(self.path, stored)
        return self.turn.apply(voxels) if self.turn else voxels, slope, offset

    def read_every(self, step: int, slice: int | None = 0) -> np.ndarray:
        """Every `step`th pixel of every `step`th row. A TIFF is never held whole."""
        if step == 1:
            return self.read(slice)
        height, width = self.shape
        parts = (
            self.read(slice, (rows.start, 0, rows.stop - rows.start, width))[-rows.start % step :: step, ::step].copy()
            for rows in strips((height, width // 4))
        )
        return np.concatenate(list(parts))

    def step_for(self, side: int) -> int:
        """The step at which `read_every` gives at most `side` pixels each way."""
        return math.ceil(max(self.shape) / side)

    def all_series(self) -> list[Raster]:
        """Each separate image of the file, such as the positions of a microscope's stage. Most files have one."""
        if self.header.series == 1:
            return [self]
        return [replace(self, series=number).with_planes(self.planes) for number in range(self.header.series)]

    def with_planes(self, planes: Planes) -> Raster:
        more = [part.path for part in self.more]
        return open_raster(self.path, more, planes=planes, slot=self.slot, series=self.series)

    def with_bands(self, count: int) -> Raster:
        """The image for a model that learnt from `count` bands, where a TIFF leaves open what its planes are."""
        if count > 1 and self.header.open_planes == count and self.bands == 1:
            return self.with_planes("bands")
        if count * self.header.open_channels == self.bands:
            return self.with_planes("slices")
        return self

    def onto(self, image: Raster) -> Raster:
        """This scan with its axes permuted and flipped to the image's, if it then has the same voxels. Else itself."""
        if self.turn or not (self.header.is_scan and image.header.is_scan):
            return self
        from segtui.data.rasters.grids import turned_onto

        turned = turned_onto(image.header, self.header)
        return replace(self, header=turned[0], turn=turned[1]) if turned else self

    def grid_difference(self, other: Raster) -> str | None:
        """How the pixels of `other` lie elsewhere than this image's, as in "the origin (30, 0, 0) against (0, 0, 0)".

        None if they agree, as far as both files say.
        """
        if (other.shape, other.slices) != (self.shape, self.slices):
            return f"the size {_size(other)} against {_size(self)}"
        return grid_difference(self.geometry, other.geometry, (self.shape[1], self.shape[0], self.slices))


def open_raster(
    path: Path, more: Sequence[Path] = (), *, planes: Planes = "auto", slot: str = "image", series: int | None = None
) -> Raster:
    """Reads the header alone. `more` are files on the same grid that hold further bands.

    A file of several series gives no pixels until one is chosen, here or from `all_series`.
    """
    raster = Raster(path, _read_header(path, planes, slot, series or 0), planes, slot, series=series)
    others = [open_raster(file, planes=planes, slot=f"{slot} {n}", series=series) for n, file in enumerate(more)]
    raster = replace(raster, more=tuple(other.onto(raster) for other in others))
    for other in raster.more:
        if difference := raster.grid_difference(other):
            message = f"{path} and {other.path.name} are channels of one image, but the latter has {difference}."
            raise InputError(message, "Resample it onto the first, or copy that one's header if they do line up.")
    return raster


def _size(raster: Raster) -> str:
    return f"{raster.shape[1]}x{raster.shape[0]}" + f"x{raster.slices}" * raster.is_stack


def _read_header(path: Path, planes: Planes, slot: str, series: int) -> Header:
    # tifffile, nibabel and SimpleITK take a while to import, and most datasets need none of them.
    name = path.name.lower()
    if path.is_dir() or name.endswith(DICOM_SUFFIXES) or (may_be_dicom(name) and is_dicom_image(path)):
        from segtui.data.rasters import dicom

        return dicom.read_header(path)
    if name.endswith((*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES)):
        from segtui.data.rasters import itk

        return itk.read_header(path, "nrrd" if name.endswith(NRRD_SUFFIXES) else "metaimage")
    if name.endswith(NIFTI_SUFFIXES):
        from segtui.data.rasters import nifti

        return nifti.read_header(path)
    if _is_tiff(path):
        from segtui.data.rasters import tiff

        return tiff.read_header(path, planes, slot, series)
    return pictures.read_header(path)


def _is_tiff(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) in _TIFF_MARKS
    except OSError:
        return False  # reading it as a picture names the problem


def is_series(path: Path) -> bool:
    """Whether it is a folder of DICOM slices, which stands wherever a volume's file may."""
    if not dicom_files(path, 1):
        return False
    from segtui.data.rasters import dicom

    return dicom.is_series(path)


def list_rasters(folder: str | Path, recursive: bool = True) -> list[Path]:
    """The folder's images and volumes in natural order, without hidden ones. Of an output of `predict`, its masks."""
    files = list_files(folder, RASTER_SUFFIXES, recursive, is_series)
    dicom = {file for file in files if file.name.lower().endswith(DICOM_SUFFIXES)}
    series = set(filter(is_series, {file.parent for file in dicom}))
    files = [file for file in files if file not in dicom or (file.parent not in series and is_dicom_image(file))]
    if not is_predicted(folder):
        return files
    return [file for file in files if file.relative_to(folder).parts[0] not in _PREDICTED_PICTURES]


def raster_stem(path: Path) -> str:
    """The name without its suffix, which for .nii.gz has two parts. The folder of a series keeps its dots."""
    if (name := path.name.lower()).endswith(".nii.gz"):
        return path.name[:-7]
    return path.stem if name.endswith(RASTER_SUFFIXES) or not path.is_dir() else path.name
