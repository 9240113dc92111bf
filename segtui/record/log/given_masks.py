"""Works out which axes of the arrays that `segtui.log_masks` is given are those of the image, and which are classes."""

from __future__ import annotations

from typing import Any, Optional, Tuple  # noqa: UP035

from segtui.record.events import steady_time
from segtui.record.log.samples import Sample, thinned

MOST_CHANNELS = 16

Grid = Tuple[int, ...]  # noqa: UP006 (evaluated in Python 3.8 too)
Axis = Optional[int]  # noqa: UP045


def _array(value: Any) -> Any:
    if hasattr(value, "is_cuda"):
        return (value.as_tensor() if hasattr(value, "as_tensor") else value).detach()  # without MONAI's metadata
    import numpy as np

    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"a {type(value).__name__} is no array of numbers")
    return array


def _is_float(array: Any) -> bool:
    return "float" in str(array.dtype)


def _readings(array: Any, most_planes: float) -> dict[Grid, Axis]:
    """The grids that it may lie on, each with the axis of its channels or classes. The likeliest comes first."""
    shape = tuple(array.shape)
    axes = [1, len(shape) - 1, 0] if len(shape) > 3 else [0, 2] if len(shape) == 3 else []
    found: dict[Grid, Axis] = {}
    for axis in axes:
        if shape[axis] <= most_planes:
            found.setdefault(shape[:axis] + shape[axis + 1 :], axis)
    return {grid: axis for grid, axis in {**found, shape: None}.items() if 2 <= len(grid) <= 4}


def _first_sample(array: Any, axis: Axis, batched: bool) -> Any:
    """With its planes first."""
    if axis is None:
        array = array[None]
    for place in range(axis or 0, 0, -1):
        array = array.swapaxes(place, place - 1)
    return array[:, 0] if batched else array


def given_sample(image: Any, prediction: Any, truth: Any, name: str) -> Sample:
    """Raises ValueError if no one grid fits all three."""
    given = {"prediction": prediction, "truth": truth, "image": image}
    arrays = {key: _array(value) for key, value in given.items() if value is not None or key == "prediction"}
    readings = {
        key: _readings(array, MOST_CHANNELS if key == "image" else float("inf")) for key, array in arrays.items()
    }
    # Whole numbers are class ids unless the other shapes rule that out, and other numbers are scores for each class.
    grids = sorted(readings["prediction"], key=lambda grid: -len(grid) * (not _is_float(arrays["prediction"])))
    shared = [grid for grid in grids if all(grid in each for each in readings.values())]
    if not shared:
        shapes = ", ".join(f"{key} {tuple(array.shape)}" for key, array in arrays.items())
        raise ValueError(f"these shapes do not lie on one grid: {shapes}. Resize them to one size first")
    coloured = [
        grid
        for grid, axis in readings.get("image", {}).items()
        if axis is not None and arrays["image"].shape[axis] == 3
    ]
    shared.sort(key=lambda grid: grid not in coloured[:1])
    axes = {key: each[shared[0]] for key, each in readings.items()}
    batched = len(shared[0]) == 4 or bool(len(shared[0]) == 3 and ({1, 3} & {*axes.values()} or shared[0][0] == 1))
    grid = shared[0][batched:]
    if len(grid) == 3 and grid[0] == 1:  # the one channel of a batch of class ids
        cut = {key: _first_sample(array, axes[key], batched)[:, 0] for key, array in arrays.items()}
        grid = grid[1:]
    else:
        cut = {key: _first_sample(array, axes[key], batched) for key, array in arrays.items()}
    cut = {key: thinned(array, grid) for key, array in cut.items()}
    # Beside a truth with as many planes, the classes may overlap. That takes its values to tell, so it is done later.
    planes = len(cut["prediction"])
    if planes > 1 and _is_float(cut["prediction"]) and not planes == len(cut.get("truth", ())) <= MOST_CHANNELS:
        cut["prediction"] = cut["prediction"].argmax(0)[None]
    images = (cut["image"][: 3 if len(cut["image"]) == 3 else 1],) if "image" in cut else ()
    return Sample(name, steady_time.now(), grid, cut["prediction"], cut.get("truth"), images=images)
