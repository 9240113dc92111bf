"""Chooses the grid for volumes, and between a 3D network and slices with their neighbours. No clock is read."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from segtui.data.dataset import Case, Sample
from segtui.data.volume import THICK, Grid, Triple, Volume
from segtui.training.semantic.label_survey import LabelSurvey
from segtui.training.semantic.means import Means
from segtui.training.semantic.object_survey import ObjectSurvey
from segtui.training.semantic.plan import MOST_VIEWS, SMALLEST_OBJECT, SMALLEST_SIDE, Plan, Wishes, plan_flat

USUAL_S = 600  # five minutes of two cores, for which the CPU's recipe is made
FEWEST_SLICES = 12  # with fewer, a 3D network has little to look along
THINNEST = 1.5  # voxels across a class's objects, after scaling
LARGEST_PATCH = 128**3
VIEW_CELLS = 200
RATE = 1e-2

_MEASURED_CASES = 3
_LEAST_SIDE = 4  # of the coarsest level. At a depth of 2, oneDNN gives wrong gradients in bf16.


@dataclass(frozen=True)
class Recipe:
    volume_voxels: float  # that a volume may keep
    patch_voxels: float
    widths: tuple[int, ...]
    batch_size: int


_RECIPES = {  # those for GPUs are cautious guesses
    "cpu": Recipe(2e6, 1.6e5, (16, 32, 64, 96, 128), 2),
    "mps": Recipe(8e6, 5e5, (24, 48, 96, 160, 256), 2),
    "cuda": Recipe(6e7, 2e6, (32, 64, 128, 256, 320), 2),
}


def choose_grid(
    cases: Sequence[Case],
    in_3d: bool | None,
    device: str,
    seconds: float,
    scale: float | None,
    held_out: Sequence[Case] = (),
    objects: ObjectSurvey | None = None,
) -> Grid:
    """`in_3d` is None unless the user's model settles it. `seconds` is that of `Means`."""
    grid = Grid.of([volume for case in cases for volume in Volume.all_of(case.raster)])
    stored = [Volume.all_of(case.raster)[0] for case in (*cases, *held_out)]  # the model must take all of these
    turned = [volume for case in cases for volume in grid.volumes(case.raster, as_stored=True)]
    shape = np.median([grid.scaled_shape(one.shape, one.spacing) for one in turned], axis=0)
    sides = np.array(grid.voxel)
    finest = sides.min() / scale if scale else _finest_side(cases, grid, shape, _RECIPES[device], seconds)
    if objects and not scale:  # touching objects are one thick region to a class
        finest = max(min(finest, objects.small * sides[1:].min() / SMALLEST_OBJECT), sides.min())
    scales = sides / np.maximum(sides, finest) * max(scale or 1, 1)
    if in_3d is None:
        # Thick slices are as good as cubes once there is only time for coarse voxels.
        are_thick = grid.spacing is None or sides[0] >= THICK * max(sides[1:].max(), finest)
        in_3d = not (are_thick or shape[0] < FEWEST_SLICES or min(len(one.slices) for one in stored) == 1)
    if in_3d:
        planes = grid.directions[:1] if grid.directions else ()
        return replace(grid, scales=tuple(scales.round(4).tolist()), planes=planes)
    scales = np.full(3, scale) if scale else sides / max(sides[1:].min(), finest)  # square pixels
    if not scale:
        scales *= max(SMALLEST_SIDE / math.sqrt((shape * scales)[1:].prod()), 1)
    stacked = (one.directions[one.thick_axis] for one in stored if one.directions and one.thick_axis is not None)
    planes = tuple(sorted({tuple(round(part, 1) + 0 for part in one) for one in stacked})) if grid.thick else ()
    return replace(grid, scales=(1.0, *scales[1:].round(4).tolist()), neighbours=1, planes=planes)


def _finest_side(cases: Sequence[Case], grid: Grid, shape: np.ndarray, recipe: Recipe, seconds: float) -> float:
    """Large volumes shrink, so that a patch sees enough of them, but never so far that a thin class is lost."""
    sides, room = np.array(grid.voxel), recipe.volume_voxels * max(seconds / USUAL_S, 1 / 2)
    if shape.prod() <= room:
        return float(sides.min())
    in_time = _solve(lambda side: room - (shape * sides / np.maximum(sides, side)).prod(), sides.min())
    measured = sorted(cases, key=lambda case: -len(case.pixels))[:_MEASURED_CASES]
    thickness = min(_thickness(case, grid) for case in measured)
    # In a body, where a thing lies says what it is, so one thin class must not take the wider view from all.
    side = max(min(in_time, thickness / THINNEST), in_time / 2 if grid.directions else 0)
    return float(side if side > 1.15 * sides.min() else sides.min())


def _thickness(case: Case, grid: Grid) -> float:
    """Of its thinnest class, in the slices where each class is largest."""
    largest = {max(case.slices, key=lambda one: one.pixels.get(class_id, 0)) for class_id in case.pixels}
    spacing = Volume.all_of(case.raster)[0].spacing if grid.spacing else None
    return LabelSurvey.of(sorted(largest, key=lambda one: one.name)).thinnest * math.sqrt(
        math.prod((spacing or ())[1:])
    )


def _solve(rising: Callable[[float], float], start: float) -> float:
    return float(brentq(rising, start, start * 1e4))


def plan_volumes(samples: Sequence[Sample], held_out: int, grid: Grid, kind: str, means: Means, wishes: Wishes) -> Plan:
    shapes = np.array([grid.scaled_shape(one.shape, one.spacing) for one in samples])
    shape = np.median(shapes, axis=0)
    if grid.neighbours is None:
        return _plan_patches(shape, grid, _RECIPES[means.device], means.seconds, wishes)
    slices = shapes[:, 0].sum() * (1 + held_out / len(samples))
    area, shortest = statistics.fmean(shapes[:, 1] * shapes[:, 2]) * slices, shape[1:].min()
    plan = replace(plan_flat(area, shortest, kind, means, wishes), grid=grid)
    spare_cells = (2 * plan.pixels_in_time - area) / plan.stride**2
    views = int(np.clip(spare_cells / (VIEW_CELLS * shapes[:, 0].sum()), 0, MOST_VIEWS))
    return replace(plan, views=views) if kind == "head" else plan


def _plan_patches(shape: np.ndarray, grid: Grid, recipe: Recipe, seconds: float, wishes: Wishes) -> Plan:
    """A patch is a cube in millimetres, as far as the volumes reach."""
    sides = np.array(grid.voxel)
    room = min(recipe.patch_voxels * max(seconds / USUAL_S, 1 / 4) ** 0.5, LARGEST_PATCH)
    voxels = min(room, shape.prod() * 0.999)
    if wishes.crop:
        length = wishes.crop * sides.min()
    else:
        length = _solve(lambda length: np.minimum(shape, length / sides).prod() - voxels, sides.min() / 2)
    patch = np.minimum(shape, length / sides)
    strides = _strides(patch, grid.voxel)[: len(recipe.widths)]
    multiple = np.prod(strides, axis=0)
    patch = (np.maximum(np.round(patch / multiple), _LEAST_SIDE) * multiple).astype(int).tolist()
    widening = 2 if 3 * math.prod(patch) <= room and seconds >= USUAL_S else 1  # small volumes leave time for it
    return Plan(
        scale=1.0,
        side=None,
        tile=max(patch),
        stride=1,
        widths=tuple(min(width * widening, max(recipe.widths)) for width in recipe.widths[: len(strides)]),
        crop=max(patch),
        batch_size=wishes.batch_size or recipe.batch_size,
        lr=wishes.lr or RATE,
        pixels_in_time=0,
        grid=replace(grid, window=tuple(patch)),
        strides=tuple(strides),
    )


def _strides(patch: np.ndarray, voxel: Triple) -> list[tuple[int, ...]]:
    """Each level halves the axes that are long enough, and not much coarser than the finest of those."""
    strides, sides = [], np.array(voxel)
    while (long := patch >= 1.75 * _LEAST_SIDE).any():
        stride = 1 + (long & (sides < 1.75 * sides[long].min()))
        strides.append(tuple(stride.tolist()))
        patch, sides = patch / stride, sides * stride
    return strides or [(1, 1, 1)]
