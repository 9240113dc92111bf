"""One image file or a stack of slices, in the file's own number type: pictures, TIFF and NIfTI alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segtui.data.images import IMAGE_SUFFIXES, MAX_PIXELS, is_predicted, list_files
from segtui.data.rasters import pictures
from segtui.data.rasters.geometry import Geometry
from segtui.data.rasters.header import Header, Planes, Window, strips, within
from segtui.data.rasters.recent import recent
from segtui.errors import InputError

NIFTI_SUFFIXES = (".nii", ".nii.gz")
RASTER_SUFFIXES = (*sorted(IMAGE_SUFFIXES), *NIFTI_SUFFIXES)

_PREDICTED_PICTURES = ("overlays", "yolo", "labelme", "coco-frames")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True, slots=True)
class Raster:
    """Made by `open_raster`. It holds no open file, so it can be pickled."""

    path: Path
    header: Header
    planes: Planes = "auto"
    slot: str = "image"  # of `recent`
    more: tuple[Raster, ...] = ()  # files that hold further bands, as nnU-Net keeps them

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
        rows, columns = within(window, self.shape)
        if (rows.stop - rows.start) * (columns.stop - columns.start) > MAX_PIXELS:
            message = f"{self.path} is {self.shape[1]}x{self.shape[0]} pixels."
            raise InputError(message, f"The limit is {MAX_PIXELS // 1_000_000} million pixels: cut it into tiles.")
        if self.header.kind == "tiff":
            from segtui.data.rasters import tiff

            pixels = tiff.read_pixels(self.path, self.planes, self.slot, index, rows, columns)
        elif self.header.kind == "nifti":
            from segtui.data.rasters import nifti

            pixels = nifti.read_pixels(self.path, self.slot, index, rows, columns)
        elif window is None:
            pixels = pictures.read_pixels(self.path)
        else:
            pixels = recent(self.slot, self.path, None, lambda: pictures.read_pixels(self.path))[rows, columns].copy()
        return np.dstack([pixels, *(part.read(index, window) for part in self.more)]) if self.more else pixels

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

    def with_bands(self, count: int) -> Raster:
        """A TIFF of `count` unnamed pages as one image of that many bands, for a model that learnt from such files."""
        if count > 1 and self.header.open_planes == count and self.bands == 1:
            return open_raster(self.path, planes="bands", slot=self.slot)
        return self


def open_raster(path: Path, more: Sequence[Path] = (), *, planes: Planes = "auto", slot: str = "image") -> Raster:
    """Reads the header alone. `more` are files of the same size that hold further bands."""
    header = _read_header(path, planes, slot)
    others = tuple(open_raster(file, planes=planes, slot=f"{slot} {place}") for place, file in enumerate(more))
    for other in others:
        if (other.shape, other.slices) != (header.shape, header.slices):
            raise InputError(
                f"{path} and {other.path.name} are channels of one image, but differ in size.", "Resample one."
            )
    return Raster(path, header, planes, slot, others)


def _read_header(path: Path, planes: Planes, slot: str) -> Header:
    # tifffile and nibabel take a while to import, and most datasets need neither.
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        from segtui.data.rasters import nifti

        return nifti.read_header(path)
    if _is_tiff(path):
        from segtui.data.rasters import tiff

        if header := tiff.read_header(path, planes, slot):
            return header
    return pictures.read_header(path)


def _is_tiff(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) in _TIFF_MARKS
    except OSError:
        return False  # reading it as a picture names the problem


def list_rasters(folder: str | Path, recursive: bool = True) -> list[Path]:
    """The folder's images and volumes in natural order, without hidden ones. Of an output of `predict`, its masks."""
    files = list_files(folder, RASTER_SUFFIXES, recursive)
    if not is_predicted(folder):
        return files
    return [file for file in files if file.relative_to(folder).parts[0] not in _PREDICTED_PICTURES]


def raster_stem(path: Path) -> str:
    """The name without its suffix, which for .nii.gz has two parts."""
    return path.name[:-7] if path.name.lower().endswith(".nii.gz") else path.stem
