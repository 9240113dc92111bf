"""The grid of a scan in the patient's space, and how another file's voxels are turned onto it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.orientations import aff2axcodes

from segtui.data.rasters.geometry import Axis, Geometry, grid_difference
from segtui.data.rasters.header import Header

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # ITK and DICOM count towards the left and the back. Its own inverse.


def scan_geometry(
    axes: Sequence[Axis], affine: np.ndarray | None, steps: Sequence[float] = (), unit: str = "mm"
) -> Geometry:
    """`steps` are the stated distances between columns, rows and slices, which a usable affine overrules."""
    sizes = [abs(step) if 0 < abs(step) < math.inf else None for step in (*steps, 0, 0, 0)[:3]]
    geometry = Geometry(tuple(axes), unit=unit)
    if affine is not None and np.isfinite(affine).all():
        across, down, through = np.linalg.norm(affine[:3, :3], axis=0).tolist()
        volume = abs(float(np.linalg.det(affine[:3, :3])))
        if volume > 1e-3 * across * down * through:
            # The slices of a tilted gantry are closer than their centres are.
            found = across, down, volume / (across * down)
            sizes = [
                old if math.isclose(old or 0, new, rel_tol=1e-5) else new for old, new in zip(sizes, found, strict=True)
            ]
            orientation = "".join(code or "?" for code in aff2axcodes(affine))
            geometry = replace(geometry, affine=tuple(map(tuple, (affine + 0).tolist())), orientation=orientation)
    spacing = (sizes[1], sizes[0]) if sizes[0] and sizes[1] else None
    return replace(geometry, spacing=spacing, slice_spacing=sizes[2] if geometry.slice_axes else None)


@dataclass(frozen=True, slots=True)
class Turn:
    """From a file's own grid to another with the same voxel centres. Axes count as columns, rows and slices."""

    stored: Header
    order: tuple[int, ...]  # the file's axis that runs along each of the grid's
    steps: tuple[int, ...]  # -1 where it runs the other way
    margins: tuple[tuple[int, int], ...]  # the grid's voxels before and after the file's

    def apply(self, voxels: np.ndarray) -> np.ndarray:
        """For [slices, H, W, bands]. It is a view, unless there are margins."""
        turned = voxels.transpose(*(2 - axis for axis in reversed(self.order)), 3)
        turned = turned[:: self.steps[2], :: self.steps[1], :: self.steps[0]]
        return np.pad(turned, (*reversed(self.margins), (0, 0))) if np.any(self.margins) else turned


def turned_onto(image: Header, other: Header) -> tuple[Header, Turn] | None:
    """`other` on the image's grid. None if it is stored that way already, or if that would take resampling."""
    if not (image.geometry.orientation and other.geometry.orientation):
        return None
    given, size = np.array(other.geometry.affine), np.array([*image.shape[::-1], image.slices])
    move = np.rint(np.linalg.inv(np.array(image.geometry.affine)) @ given)
    if not np.array_equal(move[:3, :3] @ move[:3, :3].T, np.eye(3)):
        return None
    order, steps = np.abs(move[:3, :3]).argmax(axis=1), move[:3, :3].sum(axis=1).astype(int)
    lengths = np.array([*other.shape[::-1], other.slices])[order]
    before = move[:3, 3] - (steps < 0) * (lengths - 1)
    margins = np.stack([before, size - before - lengths], axis=1)
    if margins.min() < 0 or (margins.any() and not other.is_cropped):
        return None
    if np.array_equal(move, np.eye(4)) and not margins.any():
        return None
    bands = [axis for axis in other.geometry.axes if axis.is_bands]
    placed = replace(image.geometry, axes=(*image.geometry.slice_axes, *bands), unit=other.geometry.unit)
    exact = replace(placed, affine=tuple(map(tuple, (given @ np.linalg.inv(move)).tolist())))
    if grid_difference(image.geometry, exact, (size[0], size[1], size[2])):
        return None
    turn = Turn(other, tuple(order.tolist()), tuple(steps.tolist()), tuple((int(a), int(b)) for a, b in margins))
    return replace(other, shape=image.shape, slices=image.slices, geometry=placed), turn
