"""A stack of slices as one volume, with its axes turned to those of a model however its file stores them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from segtui.data.rasters import Raster
from segtui.data.rasters.geometry import MILLIMETRES
from segtui.errors import InputError

Triple = tuple[float, ...]  # for depth, rows and columns
Box = tuple[int, ...]  # where it starts along each axis, and then its length along each. For two axes, a `Window`.

MOST_VOXELS = 1_000_000_000  # its class map is held whole
THICK = 2.5  # times the other sides of a voxel
UPRIGHT = ((0.0, 0.0, 1.0), (0.0, 1.0, 0.0), (1.0, 0.0, 0.0))  # depth runs up, rows forward and columns to the right

# How many times finer or coarser than a model's a voxel may be: along any one axis, and as a whole. Thick slices and
# thin ones differ widely, but centimetres taken for millimetres make every side ten times off.
_MOST_FINER, _MOST_COARSER, _MOST_OVERALL = 40, 15, 7
_SAME_PLANE = 0.55  # the cosine of 57 degrees, which leaves oblique slices to any plane that they lie between
_AS_STORED = "Mend its header if that is wrong, or set allow_unlike=true to have predict take it as it is stored."


def within_box(box: Box) -> tuple[slice, ...]:
    axes = len(box) // 2
    return tuple(slice(start, start + length) for start, length in zip(box[:axes], box[axes:], strict=True))


def depth_of(raster: Raster) -> int:
    """How many slices in a row make one volume. It is 1 for a flat image, and for the frames of a time series."""
    axes = raster.geometry.slice_axes
    return 1 if not axes or axes[-1].name == "T" else axes[-1].length


@dataclass(frozen=True)
class Volume:
    """Its axes are called depth, rows and columns. As stored, they are the file's slices, rows and columns."""

    raster: Raster
    slices: range
    spacing: Triple | None  # mm
    directions: tuple[Triple, ...] | None  # of each axis, towards the patient's right, front and head
    order: tuple[int, ...] = (0, 1, 2)  # the stored axis that runs along each of its own
    steps: tuple[int, ...] = (1, 1, 1)  # -1 where that runs the other way

    @classmethod
    def all_of(cls, raster: Raster) -> list[Volume]:
        """As stored. A series in time has several."""
        geometry, depth = raster.geometry, depth_of(raster)
        sizes, directions = (geometry.slice_spacing, *(geometry.spacing or (None, None))), None
        if geometry.orientation and geometry.affine:
            axes = np.array(geometry.affine)[:3, 2::-1].T
            sizes = tuple(np.linalg.norm(axes, axis=1).tolist())
            directions = tuple(map(tuple, (axes / np.array(sizes)[:, None]).round(4).tolist()))
        factor = MILLIMETRES.get(geometry.unit or "")
        spacing = tuple(float(f"{size * factor:.5g}") for size in sizes if size) if factor and all(sizes) else None
        starts = range(0, raster.slices, depth)
        return [cls(raster, range(start, start + depth), spacing, directions) for start in starts]

    @property
    def shape(self) -> tuple[int, ...]:
        stored = (len(self.slices), *self.raster.shape)
        return tuple(stored[axis] for axis in self.order)

    @property
    def thick_axis(self) -> int | None:
        if self.spacing is None or max(self.spacing) < THICK * sorted(self.spacing)[1]:
            return None
        return self.spacing.index(max(self.spacing))

    def turned(self, towards: Sequence[Triple] | None, first: int | None = None) -> Volume:
        """Its stored axes permuted and flipped to lie nearest to these directions, and never mirrored against them.

        The axis `first` becomes the depth in any case, as oblique slices may be as near to one axis as to another.
        """
        orders = [order for order in itertools.permutations(range(3)) if first in (None, order[0])]
        order, steps, directions = orders[0], self.steps, None
        if towards and self.directions:
            own, wanted = np.array(self.directions), np.array(towards)
            turns = [(one, signs) for one in orders for signs in itertools.product((1, -1), repeat=3)]
            results = {turn: own[list(turn[0])] * np.array(turn[1])[:, None] for turn in turns}

            def nearness(turn: tuple[tuple[int, ...], tuple[int, ...]]) -> tuple[object, ...]:
                axes = results[turn]  # a tie goes by the result too, so that the way of storing it never decides
                return np.linalg.det(axes @ wanted.T) > 0, round(float((axes * wanted).sum()), 6), axes.tolist()

            order, steps = max(turns, key=nearness)
            directions = tuple(map(tuple, (results[order, steps] + 0).tolist()))
        spacing = self.spacing and tuple(self.spacing[axis] for axis in order)
        return Volume(self.raster, self.slices, spacing, directions, order, steps)

    def read(self, box: Box) -> np.ndarray:
        """[d, h, w, bands] in the file's own number type."""
        starts, lengths = [0] * 3, [0] * 3
        for axis, step, size, part in zip(self.order, self.steps, self.shape, within_box(box), strict=True):
            starts[axis], lengths[axis] = part.start if step > 0 else size - part.stop, part.stop - part.start
        slices = self.slices[starts[0] : starts[0] + lengths[0]]
        stored = self.raster.read_slices(slices, (starts[1], starts[2], lengths[1], lengths[2]))
        return np.ascontiguousarray(self.from_stored(stored))  # so that even rounding is alike for any way of storing

    def from_stored(self, values: np.ndarray) -> np.ndarray:
        """A view of [slices, H, W, ...] with this volume's axes."""
        return np.moveaxis(values, self.order, range(3))[self._flips]

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values[self._flips], range(3), self.order)

    @property
    def _flips(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, step) for step in self.steps)


@dataclass(frozen=True)
class Grid:
    """The one orientation and spacing that a model's volumes are brought to."""

    spacing: Triple | None  # of a typical training volume, in mm. None if they gave none.
    directions: tuple[Triple, ...] | None  # likewise
    thick: bool = False  # a volume's thick axis, if it has one, becomes the depth
    scales: Triple = (1.0, 1.0, 1.0)  # from that spacing to the network's voxels
    neighbours: int | None = None  # on each side of a slice, for a network that takes slices. None for one in 3D.
    window: tuple[int, ...] = ()  # the patches that a 3D network learns from, and then predicts in
    planes: tuple[Triple, ...] = ()  # the directions in which thick slices were stacked in training. Empty for any.

    @classmethod
    def of(cls, volumes: Sequence[Volume]) -> Grid:
        """For volumes as they are stored. Either all of them must have a spacing or none, and so with directions."""
        for lack, has in (("voxel size", lambda one: one.spacing), ("orientation", lambda one: one.directions)):
            example = {bool(has(one)): one.raster.path for one in reversed(volumes)}
            if len(example) > 1:
                message = f"{example[False]} has no usable {lack}, so it can't be aligned with {example[True].name}."
                raise InputError(message, "Mend its header, or leave it out.")
        thick = 2 * sum(one.thick_axis is not None for one in volumes) >= len(volumes)
        grid = cls(volumes[0].spacing, UPRIGHT if volumes[0].directions else None, thick)
        if grid.directions and thick:  # the most typical volume's own, as its slices may lie at any angle
            found = np.array(sorted(grid._turned(one).directions or () for one in volumes))
            typical = found[np.einsum("nij,ij->n", found, found.sum(0)).argmax()]
            grid = replace(grid, directions=tuple(map(tuple, typical.tolist())))
        if grid.spacing:
            spacings = np.array([grid._turned(one).spacing for one in volumes])
            grid = replace(grid, spacing=tuple(np.quantile(spacings, 0.5, axis=0, method="lower").tolist()))
        return grid

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Grid:
        spacing, directions = stored["spacing"], stored["directions"]
        spacing, directions = spacing and tuple(spacing), directions and tuple(map(tuple, directions))
        scales, window, planes = tuple(stored["scales"]), tuple(stored["window"]), tuple(map(tuple, stored["planes"]))
        return cls(spacing, directions, stored["thick"], scales, stored["neighbours"], window, planes)

    @property
    def needs_geometry(self) -> bool:
        return bool(self.spacing or self.directions)

    @property
    def voxel(self) -> Triple:
        """The sides of the network's voxels, in mm or else in stored voxels."""
        return tuple(side / scale for side, scale in zip(self.spacing or (1, 1, 1), self.scales, strict=True))

    def volumes(self, raster: Raster, as_stored: bool = False) -> list[Volume]:
        """Refuses a file that can't be brought to this grid, unless it is then to be taken `as_stored`."""
        found = Volume.all_of(raster)
        if len(found[0].slices) * math.prod(raster.shape) > MOST_VOXELS:
            raise InputError(f"{raster.path} has over a billion voxels, which is the limit.", "Cut it into parts.")
        if (reason := self._why_not(found[0])) and not as_stored:
            raise InputError(f"{raster.path} {reason}.", _AS_STORED)
        first = found[0] if self._is_near(found[0]) else replace(found[0], spacing=None)
        turned = self._turned(first)
        return [replace(turned, slices=one.slices) for one in found]

    def scaled_shape(self, shape: Sequence[int], spacing: Triple | None) -> tuple[int, ...]:
        """For a volume that has been turned. Without a spacing it is taken to have the typical one."""
        factors = [scale * ratio for scale, ratio in zip(self.scales, self._ratios(spacing), strict=True)]
        if self.neighbours is not None:
            factors[0] = 1
        # Slight resizing would blur more than it mends.
        pairs = zip(shape, factors, strict=True)
        return tuple(size if abs(factor - 1) < 0.03 else max(round(size * factor), 1) for size, factor in pairs)

    def neighbour_offsets(self, spacing: Triple | None) -> list[int]:
        """From a slice to itself and then to its neighbours, which are as far away as they were in training."""
        step = max(round(1 / self._ratios(spacing)[0]), 1)
        return [0, *(sign * step * count for count in range(1, (self.neighbours or 0) + 1) for sign in (-1, 1))]

    def describe(self) -> str:
        size = " x ".join(f"{side:.3g}" for side in reversed(self.voxel))
        size += " mm" if self.spacing else " stored voxels"
        kind = "3D" if self.neighbours is None else "slices with their neighbours"
        return f"{kind}, {'turned to one orientation' if self.directions else 'axes as stored'}, voxels of {size}"

    def _ratios(self, spacing: Triple | None) -> list[float]:
        if not (spacing and self.spacing):
            return [1.0] * 3
        return [own / typical for own, typical in zip(spacing, self.spacing, strict=True)]

    def _turned(self, volume: Volume) -> Volume:
        """Slices of another plane are resliced for a 3D network, which would otherwise see the body on its side."""
        if self.neighbours and len(volume.slices) == 1:
            return volume.turned(self.directions, 0)
        keeps_plane = self.thick and (self.neighbours or self._knows_plane(volume))
        return volume.turned(self.directions, volume.thick_axis if keeps_plane else None)

    def _knows_plane(self, volume: Volume) -> bool:
        if not (self.planes and volume.directions) or volume.thick_axis is None:
            return True
        return bool(np.abs(np.array(self.planes) @ volume.directions[volume.thick_axis]).max() >= _SAME_PLANE)

    def _is_near(self, volume: Volume) -> bool:
        """If it is not, a unit must be wrong."""
        ratios = self._ratios(self._turned(volume).spacing)
        overall = math.prod(ratios) ** (1 / 3)
        each = all(1 / _MOST_FINER <= ratio <= _MOST_COARSER for ratio in ratios)
        return each and 1 / _MOST_OVERALL <= overall <= _MOST_OVERALL

    def _why_not(self, volume: Volume) -> str | None:
        if len(volume.slices) == 1 and (self.neighbours is None or (self.needs_geometry and not volume.spacing)):
            kind = "a series of flat images" if volume.raster.is_stack else "a flat image"
            return f"is {kind}, but the model learnt from volumes"
        if self.spacing and not volume.spacing:
            return "has no usable voxel size, so it can't be brought to that of the model"
        if self.directions and not volume.directions:
            return "has no usable orientation, so its left can't be told from its right"
        if self.neighbours and not self._knows_plane(volume):
            return "has thick slices in another plane than any that the model learnt from"
        if not self._is_near(volume):
            own, typical = (" x ".join(f"{side:.3g}" for side in sorted(one.spacing or ())) for one in (volume, self))
            return f"has voxels of {own} mm, far from the {typical} mm of the training volumes"
        return None
