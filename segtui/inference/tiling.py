"""Applies a model's `Preprocessing`, for training and prediction alike: an image to tiles, and their outputs back.

Neighbouring tiles overlap, and their outputs fade into each other. Only the overlaps are kept between tiles, so memory
does not grow with channels times pixels, as it does in MONAI's sliding window.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn import functional

from segtui.data.classes import IGNORE
from segtui.data.prediction import Prediction
from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import Triple
from segtui.inference.batches import predict_together
from segtui.inference.pixels import Pixels, Reader, as_reader
from segtui.inference.resampling import Resampler
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place

if TYPE_CHECKING:
    from segtui.data.dataset import Sample

OVERLAP_SHARE, WINDOW_OVERLAP_SHARE = 1 / 8, 0.4
CARRIED_BYTES = 128 << 20  # of overlaps that wait for the next row or layer of tiles
STRIP_VALUES = {"cpu": 1 << 22, "cuda": 1 << 26, "mps": 1 << 24}  # full-size pixels or outputs at a time

Extent = Sequence[range]  # the rows and columns of a part of an image, after the depth if it is a volume
OnOutputs = Callable[[Place, torch.Tensor], None]


@dataclass(frozen=True)
class Axis:
    """The fewest tiles, of nearly one length, that cover `size` pixels."""

    size: int
    count: int
    stride: int
    overlap: int

    @classmethod
    def cut(cls, size: int, tile: int) -> Axis:
        overlap = max(round(tile * OVERLAP_SHARE), 2)
        count = max(math.ceil((size - overlap) / (tile - overlap)), 1)
        stride = max(math.ceil((size - overlap) / count), 1)
        return cls(size, count, stride, overlap)

    @classmethod
    def sliding(cls, size: int, window: int) -> Axis:
        """Tiles that are all as long as the window, but for a little that the last may lack."""
        if size <= window:
            return cls(size, 1, size, 0)
        longest = max(int(window * (1 - WINDOW_OVERLAP_SHARE)), 1)
        stride = math.ceil((size - window) / math.ceil((size - window) / longest))
        return cls(size, math.ceil((size - window) / stride) + 1, stride, window - stride)

    def tile(self, index: int) -> range:
        return range(index * self.stride, min((index + 1) * self.stride + self.overlap, self.size))

    def own(self, index: int) -> range:
        """The part of a tile that no later tile changes."""
        return range(index * self.stride, self.size if index == self.count - 1 else (index + 1) * self.stride)

    def fade(self, device: torch.device) -> torch.Tensor:
        """The later tile's weight across an overlap. A tile's outermost pixels lack context, and count for nothing."""
        return ((torch.linspace(0, 1, self.overlap, device=device) - 1 / 8) * 4 / 3).clamp(0, 1)


class _AtCentres(Resampler):
    """For outputs that go back to thicker slices. A mean over a slice's thickness would reach beyond a window."""

    @property
    def _reach(self) -> float:
        return 1.0


def predict(
    model: SemanticModel,
    raw: Pixels,
    shape: tuple[int, ...] | None = None,
    *,
    confidence: bool = True,
    on_outputs: OnOutputs | None = None,
) -> Prediction:
    """For pixels that come with no file. See `Tiles.predict`."""
    intensity = model.preprocessing.intensity
    intensity = intensity if callable(raw) else intensity.for_pixels(np.atleast_3d(raw))
    return Tiles(model, *as_reader(raw, shape), intensity).predict(confidence, on_outputs)


class Tiles:
    """The way of one image or volume through the network. Tiles are counted in pixels of the scaled image.

    `intensity` is that of this case. A volume comes with its axes turned to the model's, and with its `spacing`. For a
    network of slices, its tiles are one slice deep, and have no axis of depth once they are read.
    """

    def __init__(
        self,
        model: SemanticModel,
        read: Reader,
        shape: tuple[int, ...],
        intensity: Intensity,
        spacing: Triple | None = None,
    ) -> None:
        self.model, self._read, self._shape, self._intensity = model, read, shape, intensity
        self._preprocessing, self._device, grid = model.preprocessing, model.device, model.preprocessing.grid
        self._strip_values = STRIP_VALUES.get(self._device.type, STRIP_VALUES["cpu"])
        self.scaled_shape = model.preprocessing.scaled_shape(shape, spacing)
        self.scales = [scaled / side for scaled, side in zip(self.scaled_shape, shape, strict=True)]
        self._offsets = grid.neighbour_offsets(spacing) if grid and grid.neighbours is not None else None
        self._window = grid.window if grid else ()
        self._back = _AtCentres if grid and grid.window and max(grid.scales) <= 1 else Resampler  # as in ONNX
        sliding = list(map(Axis.sliding, self.scaled_shape, self._window))
        self._axes = sliding or self._cut(model.preprocessing.tile)

    @classmethod
    def of(cls, model: SemanticModel, sample: Sample) -> Tiles:
        intensity = model.preprocessing.intensity.for_raster(sample.raster)
        return cls(model, sample.read_raw, sample.shape, intensity, sample.spacing)

    def predict(self, confidence: bool = True, on_outputs: OnOutputs | None = None) -> Prediction:
        """`confidence=False` saves memory. `on_outputs` is shown each part of the image with the outputs there."""
        return predict_together([self], confidence, [on_outputs])[0]

    def inputs(self) -> Iterator[torch.Tensor]:
        """The tiles, in the order in which `strips` takes their outputs.

        A 3D network is always given its whole window, as it has learnt where that ends.
        """
        for _, tiles in self._panels():
            for tile in tiles:
                pixels = self.pixels(list(map(Axis.tile, self._axes, tile)))
                margins = [side for pair in reversed(self._margins(tile)) for side in pair]
                yield functional.pad(pixels, margins, mode="replicate") if any(margins) else pixels

    def decode(self, strips: Iterable[tuple[Place, torch.Tensor]], confidence: bool) -> Prediction:
        return self.model.objective.decode(strips, self._shape, self.scales, confidence)

    def places(self, tile: int | None = None) -> list[Extent]:
        axes = self._cut(tile) if tile else self._axes
        return list(itertools.product(*([axis.tile(index) for index in range(axis.count)] for axis in axes)))

    def pixels(self, place: Extent) -> torch.Tensor:
        """float32 [1, channels, ...], on the host."""
        if self._offsets is None:
            return self._resized(place)
        depths = (min(max(place[0].start + offset, 0), self._shape[0] - 1) for offset in self._offsets)
        return torch.cat([self._resized([range(depth, depth + 1), *place[1:]])[:, :, 0] for depth in depths], 1)

    def labels(self, read_labels: Reader, place: Extent) -> np.ndarray:
        """The label under the centre of each of a tile's pixels."""
        under, covered = [], []
        for part, full, scaled in zip(place, self._shape, self.scaled_shape, strict=True):
            covered.append(range(part.start * full // scaled, -(-part.stop * full // scaled)))
            under.append(((np.arange(part.start, part.stop) + 0.5) * full / scaled).astype(np.int64) - covered[-1][0])
        labels = read_labels(_box(covered))
        if labels.ndim == 3 and labels.min() == IGNORE:
            under = [_to_labelled(one, np.moveaxis(labels, dim, 0)) for dim, one in enumerate(under)]
        labels = labels[np.ix_(*under)]
        return labels if self._offsets is None else labels[0]

    def _cut(self, tile: int) -> list[Axis]:
        if self._offsets is not None:
            depth, *sides = self.scaled_shape
            return [Axis(depth, depth, 1, 0), *(Axis.cut(side, tile) for side in sides)]
        return [Axis.cut(side, tile) for side in self.scaled_shape]

    def _resized(self, place: Extent) -> torch.Tensor:
        """A large image that shrinks to one tile is never held whole as floats."""
        cubic = self._preprocessing.cubic
        first, *others = (Resampler(*sides, cubic) for sides in zip(self._shape, self.scaled_shape, strict=True))
        wide, parts = [one.sources(part) for one, part in zip(others, place[1:], strict=True)], []
        at_once = STRIP_VALUES["cpu"] / math.prod(map(len, wide)) * min(first.new_size / first.size, 1)
        for strip in _parts(place[0], int(at_once)):
            sources = [first.sources(strip), *wide]
            raw = self._read(_box(sources))
            pixels = self._intensity.apply(raw.reshape(len(raw), math.prod(map(len, wide)), -1))
            image = torch.from_numpy(pixels).unflatten(1, [len(part) for part in wide])
            for dim, (resample, wanted) in enumerate(zip((first, *others), (strip, *place[1:]), strict=True)):
                image = resample(image, dim, sources[dim].start, wanted)
            parts.append(image)
        scaled = torch.cat(parts).movedim(-1, 0)[None]
        return scaled.clamp_(0, 1) if cubic else scaled

    def strips(self, outputs: Iterator[torch.Tensor], show: OnOutputs | None) -> Iterator[tuple[Place, torch.Tensor]]:
        """Strips of the image with the network's outputs at full size, for every pixel once."""
        parts, shape = self._blended(outputs), self.scaled_shape
        if self._preprocessing.size:
            whole = next(outputs)[0]
            parts, shape = iter([([range(side) for side in whole.shape[1:]], whole)]), whole.shape[1:]
        axes = list(map(self._back, shape, self._shape))
        order = (1, 0) if len(axes) == 2 else (0, 2, 1)  # a strip of a volume is few slices, so those come first
        for own, values in parts:
            ends = zip(axes, own, strict=True)
            first, *others = (range(axis.first_from(part.start), axis.first_from(part.stop)) for axis, part in ends)
            if not all(others):
                continue
            for strip in _parts(first, self._strip_values // (len(values) * math.prod(map(len, others)))):
                needed, wanted = axes[0].sources(strip), (strip, *others)
                starts = [max(needed.start, own[0].start), *(part.start for part in own[1:])]
                part = values[:, starts[0] - own[0].start : needed.stop - own[0].start]
                for dim in order:
                    part = axes[dim](part, dim + 1, starts[dim], wanted[dim])
                # Contiguous, since reducing over channels takes longer when they are the innermost axis.
                place, part = tuple(slice(one.start, one.stop) for one in wanted), part.contiguous()
                if show:
                    show(place, part)
                yield place, part

    def _panels(self) -> Iterator[tuple[range, list[tuple[int, ...]]]]:
        """With many channels a wide image goes in upright panels, each of which repeats the tiles to its left."""
        *leading, last = self._axes
        overlaps = max(axis.overlap * math.prod(one.size for one in leading[n + 1 :]) for n, axis in enumerate(leading))
        carried = 4 * len(self.model.objective.outputs) * overlaps * last.stride
        for panel in _parts(range(last.count), max(CARRIED_BYTES // max(carried, 1), 4)):
            columns = range(max(panel.start - 1, 0), panel.stop)
            yield panel, list(itertools.product(*(range(axis.count) for axis in leading), columns))

    def _blended(self, outputs: Iterator[torch.Tensor]) -> Iterator[tuple[Extent, torch.Tensor]]:
        """Each tile's own part, with one more pixel each way to interpolate towards, which the fade leaves alone."""
        *leading, last = axes = self._axes
        fades = {
            dim: axis.fade(self._device).view(-1, *[1] * (len(leading) - dim))
            for dim, axis in enumerate(axes)
            if axis.count > 1
        }
        for panel, tiles in self._panels():
            waiting: dict[tuple[int, ...], torch.Tensor] = {}  # by axis, and by the tile's place along later axes
            for tile in tiles:
                values = next(outputs)[0, :, *(slice(before, -after or None) for before, after in self._margins(tile))]
                values = values if self._offsets is None else values[:, None]
                if tile[-1] not in panel:
                    waiting[len(leading),] = values[..., last.stride :].clone()
                    continue
                for dim in reversed(range(len(axes))):
                    axis, index, key = axes[dim], tile[dim], (dim, *tile[dim + 1 :])
                    if index and axis.overlap:
                        values.narrow(dim + 1, 0, axis.overlap).lerp_(waiting.pop(key), 1 - fades[dim])
                    if index + 1 < axis.count and axis.overlap:
                        waiting[key] = values.narrow(dim + 1, axis.stride, axis.overlap).clone()
                    values = values.narrow(dim + 1, 0, min(len(axis.own(index)) + 1, values.shape[dim + 1]))
                yield [axis.own(index) for axis, index in zip(axes, tile, strict=True)], values

    def _margins(self, tile: tuple[int, ...]) -> list[tuple[int, int]]:
        """What centres a tile in the window, if there is one."""
        spare = (
            side - len(axis.tile(index)) for side, axis, index in zip(self._window, self._axes, tile, strict=False)
        )
        return [(one // 2, (one + 1) // 2) for one in spare]


def _to_labelled(under: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """A volume that is labelled in a few planes must keep them as it shrinks, so each is taken for its nearest."""
    counts, chosen = np.array([np.count_nonzero(plane != IGNORE) for plane in planes]), under.copy()
    for plane in np.setdiff1d(np.flatnonzero(counts), under).tolist():
        if counts[plane] > 2 * counts[chosen[nearest := np.abs(under - plane).argmin()]]:
            chosen[nearest] = plane
    return chosen


def _box(extent: Extent) -> tuple[int, ...]:
    return (*(part.start for part in extent), *map(len, extent))


def _parts(whole: range, length: int) -> list[range]:
    length = max(length, 1)
    return [whole[start : start + length] for start in range(0, len(whole), length)]
