"""What a file says about its axes and about where its pixels are, and whether two files agree on it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "inch": 25.4, "m": 1000.0}  # in each unit

_MOST_OFFSET = 0.25  # pixels, which is far more than rounding in a header comes to


class Axis(NamedTuple):
    name: str  # as the file has it: T, Z, C, S for the samples of a pixel, and Q where it gives none
    length: int
    is_bands: bool = False  # it is read as the bands of one image, and not as slices


@dataclass(frozen=True, slots=True)
class Geometry:
    """None stands wherever the file is silent."""

    axes: tuple[Axis, ...] = ()  # all but rows and columns. Slices are counted with the last of theirs running fastest.
    spacing: tuple[float, float] | None = None  # between rows and between columns
    slice_spacing: float | None = None  # along Z, and never along time
    unit: str | None = None  # of both spacings, such as mm, um, m or degree
    affine: tuple[tuple[float, ...], ...] | None = None  # 4x4, from column, row and slice to the pixel's centre
    orientation: str | None = None  # the directions of a volume's axes, such as RAS
    epsg: int | None = None  # the coordinate system of a map's affine
    nodata: float | None = None  # the value of pixels where nothing was measured

    @property
    def slice_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not axis.is_bands)

    @property
    def voxel_size(self) -> tuple[float, float, float] | None:
        """Millimetres between slices, rows and columns, if the slices are one volume that is measured in them."""
        is_volume = [axis.name for axis in self.slice_axes] == ["Z"] and self.unit == "mm"
        return (self.slice_spacing, *self.spacing) if is_volume and self.slice_spacing and self.spacing else None

    @property
    def map_affine(self) -> np.ndarray | None:
        """2x3, from column and row to the pixel's centre on a map. A scan's affine has an orientation, and is none."""
        return np.array(self.affine)[:2, (0, 1, 3)] if self.affine and not self.orientation else None


def grid_difference(image: Geometry, other: Geometry, size: tuple[int, int, int]) -> str | None:
    """How `other` lies elsewhere than the image, which has `size` columns, rows and slices. None if they agree.

    Only what both files say is compared. The affine that libraries give to a bare array says nothing of origin or
    spacing, so `other` then needs only the image's orientation.
    """
    ours, theirs = ({axis.name: axis.length for axis in one.slice_axes} for one in (image, other))
    reordered = ours.keys() == theirs.keys() and list(ours) != list(theirs)
    if min(len(ours), len(theirs)) > 1 and (reordered or list(ours.values()) != list(theirs.values())):
        return f"the axes {_listed_axes(other)} against {_listed_axes(image)}"
    if image.affine is None or other.affine is None or bool(image.orientation) != bool(other.orientation):
        return None
    if image.orientation != other.orientation:
        return f"the orientation {other.orientation} against {image.orientation}"
    if image.epsg and other.epsg and image.epsg != other.epsg:
        return f"the coordinate system EPSG:{other.epsg} against EPSG:{image.epsg}"
    own, given = np.array(image.affine), np.array(other.affine)
    if np.array_equal(np.abs(given[:3, :3]), np.eye(3)) and np.abs(given[:3, 3]).max() <= 0.5:  # a map's first centre
        return None
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, length - 1) for length in size))])
    offsets = np.abs(np.linalg.pinv(own[:3, :3]) @ ((given - own) @ corners.T)[:3])
    offsets = offsets[: 3 if image.axes and other.axes else 2].max(axis=0)  # a flat image has no place along Z
    if offsets.max() <= _MOST_OFFSET:
        return None
    if offsets[0] > _MOST_OFFSET:
        return f"the origin {_listed(given[:3, 3])} against {_listed(own[:3, 3])}"
    steps = [np.linalg.norm(affine[:3, : 3 if image.orientation else 2], axis=0) for affine in (given, own)]
    if np.allclose(steps[0], steps[1], rtol=1e-5, atol=0):
        return f"axes that are turned by up to {offsets.max():.1f} pixels"
    return f"the spacing {_listed(steps[0])} against {_listed(steps[1])}"


def _listed(numbers: np.ndarray) -> str:
    return f"({', '.join(f'{number + 0:.8g}' for number in numbers)})"


def _listed_axes(geometry: Geometry) -> str:
    return " ".join(f"{axis.name}={axis.length}" for axis in geometry.slice_axes)
