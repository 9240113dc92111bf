"""What a file says about its pixels before any is decoded, and how parts of them are addressed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from segtui.data.rasters.geometry import Geometry
from segtui.errors import InputError

Window = tuple[int, int, int, int]  # top, left, height, width
Planes = Literal["auto", "bands", "slices"]  # what the planes of a TIFF are, where the file leaves it open

MAX_BYTES = 16_000_000_000  # of a volume, or of a strip of a TIFF, that can only be decoded whole

_STRIP_PIXELS = 1 << 21


class Segment(NamedTuple):
    """One named structure of a 3D Slicer segmentation."""

    name: str
    value: int
    layer: int


@dataclass(frozen=True, slots=True)
class Header:
    kind: Literal["picture", "tiff", "nifti", "nrrd", "metaimage", "dicom"]  # a picture is whatever Pillow decodes
    shape: tuple[int, int]
    bands: int
    dtype: str
    slices: int = 1
    geometry: Geometry = field(default_factory=Geometry)
    open_planes: int = 0  # planes that could as well be bands as slices
    open_channels: int = 0  # pages called channels, as tifffile calls those of any stack unless it is told otherwise
    series: int = 1  # how many separate images the file holds
    is_colour: bool = False  # a TIFF says that its bands are RGB, or that the last is transparency
    is_on_map: bool = False  # it is a GeoTIFF
    value_step: float = 0  # between the values that a scaled NIfTI can hold
    modality: str | None = None  # as DICOM names it, such as CT, MR or PT
    frames: tuple[tuple[Path, int], ...] = field(default=(), repr=False)  # each DICOM slice's file, and its place there
    segments: tuple[Segment, ...] = ()  # what the values 1, 2 and so on stand for, where the file names them
    is_cropped: bool = False  # labels that may cover only a part of their image, and leave the rest background

    @property
    def is_scan(self) -> bool:
        """It is in one of the medical formats, which are decoded whole."""
        return self.kind not in ("picture", "tiff")


def check_claim(path: Path, claimed: int, held: float, at_once: int) -> None:
    """Refuses a header that claims more bytes than its file can hold, or too many at once, before any is reserved."""
    if claimed > held:
        message = f"{path} is damaged: its header claims {claimed:,} bytes of pixels, which is more than it holds."
        raise InputError(message, "Replace or remove it.")
    if at_once > MAX_BYTES:
        message = f"{path} is too large: {at_once / 1e9:,.0f} GB of it would have to be decoded at once."
        raise InputError(message, f"The limit is {MAX_BYTES / 1e9:.0f} GB: cut it into parts.")


def strips(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of rows, small enough that temporaries of their size cost nothing to speak of."""
    rows = max(1, _STRIP_PIXELS // max(1, shape[1]))
    return (slice(top, min(top + rows, shape[0])) for top in range(0, shape[0], rows))


def within(window: Window | None, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The window's rows and columns, cut off where they leave the image."""
    top, left, height, width = window or (0, 0, shape[0], shape[1])
    if min(top, left, height, width) < 0:
        raise ValueError(f"The window {window} has a negative part.")
    bottom, right = min(top + height, shape[0]), min(left + width, shape[1])
    return slice(min(top, bottom), bottom), slice(min(left, right), right)
