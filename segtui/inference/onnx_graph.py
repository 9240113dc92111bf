"""What `Tiles` does around a network, in operations that the ONNX exporter can trace with sides that it does not know.

`Tiles` reads strips with numpy, which cannot be traced, so each export is checked against what it gives.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import Grid
from segtui.inference.tiling import WINDOW_OVERLAP_SHARE
from segtui.models.semantic.model import SemanticModel


class Whole(nn.Module):
    """From pixels or voxels as their file holds them, [batch, ..., bands], to class ids and probabilities."""

    def __init__(self, model: SemanticModel) -> None:
        super().__init__()
        self.network, self._preprocessing, self._objective = model.network, model.preprocessing, model.objective

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        pixels, grid = to_shares(image, self._preprocessing.intensity), self._preprocessing.grid
        return self._objective.decode_in_graph(self._of_volumes(pixels, grid) if grid else self._of_images(pixels))

    def _of_images(self, pixels: Tensor) -> Tensor:
        steps = self._preprocessing
        to_own_size = bool(steps.size or steps.shortest or steps.side)
        if steps.scale == 1 and not to_own_size:
            return self.network(pixels)
        shape, mode = pixels.shape[2:], "bicubic" if steps.cubic else "bilinear"
        scaled = functional.interpolate(pixels, steps.scaled_shape(shape), mode=mode, antialias=True)
        outputs = self.network(scaled.clamp(0, 1))
        # Antialiasing matters only where the outputs shrink, which with a fixed scale is known beforehand.
        return functional.interpolate(outputs, shape, mode="bilinear", antialias=steps.scale > 1 or to_own_size)

    def _of_volumes(self, voxels: Tensor, grid: Grid) -> Tensor:
        batch, _, *shape = voxels.shape
        # Comparing the sides themselves would tie the graph to those that were traced.
        resized = [side != 1000 for side in grid.scaled_shape((1000,) * 3, None)]
        scaled = _resize(voxels, grid.scaled_shape(shape, None), resized, antialias=min(grid.scales) < 1)
        if grid.neighbours is None:
            outputs = self._in_windows(scaled, grid.window) if grid.window else self.network(scaled)
        else:
            depths = [(torch.arange(shape[0]) + step).clamp(0, shape[0] - 1) for step in grid.neighbour_offsets(None)]
            slices = torch.cat([scaled.index_select(2, one) for one in depths], 1).transpose(1, 2)
            outputs = self.network(slices.flatten(0, 1)).unflatten(0, (batch, shape[0])).transpose(1, 2)
        return _resize(outputs, shape, resized, antialias=max(grid.scales) > 1)

    def _in_windows(self, voxels: Tensor, window: Sequence[int]) -> Tensor:
        """All windows run as one batch."""
        places, weights = zip(*map(_sliding, voxels.shape[2:], window), strict=True)
        for dim in (4, 3, 2):
            voxels = voxels.index_select(dim, places[dim - 2].flatten()).unflatten(dim, places[dim - 2].shape)
        windows = voxels.permute(0, 2, 4, 6, 1, 3, 5, 7)
        outputs = self.network(windows.flatten(0, 3)).unflatten(0, windows.shape[:4]).permute(0, 4, 1, 5, 2, 6, 3, 7)
        for one in weights:
            outputs = outputs.flatten(2, 3).movedim(2, -1) @ one.flatten(0, 1)
        return outputs


def _sliding(size: int, window: int) -> tuple[Tensor, Tensor]:
    """`Axis.sliding` as tables: the voxels of each window, [count, window], and weights, [count, window, size]."""
    longest, extra = max(int(window * (1 - WINDOW_OVERLAP_SHARE)), 1), torch.sym_max(size, window) - window
    numbers = torch.arange((extra + longest - 1) // longest + 1)[:, None]
    stride = (torch.full((), extra) / numbers.max().clamp(min=1)).ceil().long()
    starts, along = numbers * stride, torch.arange(size)
    lengths = (size - starts).clamp(max=window)
    places = starts + torch.arange(window) - (window - lengths) // 2
    # Each window fades in over the blend of those before it.
    fades = (((along - starts) / (window - stride - 1).clamp(min=1) - 1 / 8) * 4 / 3).clamp(0, 1)
    fades = fades.masked_fill(numbers == 0, 1)
    left = (1 - fades * (numbers > numbers[:, None])).prod(1)
    weights = (places[..., None] == along) * (fades * left)[:, None]
    return places.maximum(starts).minimum(starts + lengths - 1), weights


def to_shares(image: Tensor, intensity: Intensity) -> Tensor:
    """[batch, ..., bands] as [batch, channels, ...] in 0..1."""
    values = image.float().movedim(-1, 1).index_select(1, torch.tensor(intensity.bands))
    along = (-1, *[1] * (values.ndim - 2))
    low, high = (torch.tensor(one, dtype=torch.float32).view(along) for one in (intensity.low, intensity.high))
    if any(intensity.each):
        each, own = torch.tensor(intensity.each).view(along), _own_limits(values.flatten(2), intensity.one_in)
        low, high = (
            one.view(-1, intensity.channels, *along[1:]).where(each, usual)
            for one, usual in zip(own, (low, high), strict=True)
        )
    values = (values - low) / (high - low)
    return values.masked_fill(values.isnan(), 0).clamp(0, 1)


def _own_limits(values: Tensor, one_in: int) -> tuple[Tensor, Tensor]:
    """The rule of `Tails`, along the last axis."""
    known, kept = values.abs() < 1e30, values.shape[2] // one_in + 1
    dark = values.masked_fill(~known, torch.inf).topk(kept, largest=False).values
    bright = values.masked_fill(~known, -torch.inf).topk(kept).values
    place = ((known & (values != 0)).long().sum(2, keepdim=True) // one_in - 1).clamp(min=0)
    place = place.masked_fill(dark.gather(2, place) == bright.gather(2, place), 0)
    low, high = dark.gather(2, place), bright.gather(2, place)
    low = low.masked_fill(low.isinf(), 0)
    return low, high.where(high > low, low + low.abs().clamp(min=1))


def _resize(values: Tensor, shape: Sequence[int], resized: Sequence[bool], antialias: bool) -> Tensor:
    """torch has no antialiased trilinear mode, so the slices are resized first and then the depth."""
    if any(resized[1:]):
        planes = functional.interpolate(values.flatten(1, 2), shape[1:], mode="bilinear", antialias=antialias)
        values = planes.unflatten(1, values.shape[1:3])
    if resized[0]:
        size = (shape[0], values.shape[3] * values.shape[4])
        columns = functional.interpolate(values.flatten(3), size, mode="bilinear", antialias=antialias)
        values = columns.unflatten(3, values.shape[3:])
    return values
