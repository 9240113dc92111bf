"""Applies a model's `Preprocessing`, for training and prediction alike: an image to tiles, and their outputs back.

Neighbouring tiles overlap, and their outputs fade into each other. Only the overlaps are kept between tiles, so memory
does not grow with channels times pixels, as it does in MONAI's sliding window.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from segtui.inference.prediction import Pixels, Prediction, Reader, as_reader
from segtui.inference.resampling import Resampler
from segtui.models.precision import autocast, choose_precision
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place

OVERLAP_SHARE = 1 / 8
CARRIED_BYTES = 128 << 20  # of overlaps that wait for the next row of tiles
STRIP_VALUES = {"cpu": 1 << 22, "cuda": 1 << 26, "mps": 1 << 24}  # full-size pixels or outputs at a time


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

    def tile(self, index: int) -> range:
        return range(index * self.stride, min((index + 1) * self.stride + self.overlap, self.size))

    def own(self, index: int) -> range:
        """The part of a tile that no later tile changes."""
        return range(index * self.stride, self.size if index == self.count - 1 else (index + 1) * self.stride)

    def fade(self, device: torch.device) -> torch.Tensor:
        """The later tile's weight across an overlap. A tile's outermost pixels lack context, and count for nothing."""
        return ((torch.linspace(0, 1, self.overlap, device=device) - 1 / 8) * 4 / 3).clamp(0, 1)


@torch.no_grad()
def predict(
    model: SemanticModel,
    raw: Pixels,
    shape: tuple[int, int] | None = None,
    *,
    confidence: bool = True,
    on_outputs: Callable[[Place, torch.Tensor], None] | None = None,
) -> Prediction:
    """`raw` is [H, W, bands] in the file's own type, or a reader of windows of an image of this `shape`.

    `confidence=False` saves memory. `on_outputs` is shown each part of the image with the network's outputs there.
    """
    read, shape = as_reader(raw, shape)
    return Prediction(*model.objective.decode(Tiles(model, read, shape).outputs(on_outputs), shape, confidence))


class Tiles:
    """One image's way through the network. Tiles are counted in pixels of the scaled image."""

    def __init__(self, model: SemanticModel, read: Reader, shape: tuple[int, int]) -> None:
        self._model, self._read, self._shape = model, read, shape
        self._preprocessing, self._device = model.preprocessing, model.device
        self._strip_values = STRIP_VALUES.get(self._device.type, STRIP_VALUES["cpu"])
        self._scaled_shape = model.preprocessing.scaled_shape(*shape)
        self._rows, self._columns = (Axis.cut(side, model.preprocessing.tile) for side in self._scaled_shape)

    def places(self) -> list[tuple[range, range]]:
        """The rows and columns of each tile."""
        rows, columns = self._rows, self._columns
        return [(rows.tile(row), columns.tile(column)) for row in range(rows.count) for column in range(columns.count)]

    def pixels(self, rows: range, columns: range) -> torch.Tensor:
        """float32 [1, bands, rows, columns]. A large image that shrinks to one tile is never held whole as floats."""
        cubic = self._preprocessing.cubic
        down, across = (Resampler(*sides, cubic) for sides in zip(self._shape, self._scaled_shape, strict=True))
        wide, parts = across.sources(columns), []
        for strip in _parts(rows, int(self._strip_values / len(wide) * min(down.new_size / down.size, 1))):
            high = down.sources(strip)
            pixels = self._preprocessing.intensity.apply(self._read((high.start, wide.start, len(high), len(wide))))
            image = torch.from_numpy(pixels).to(self._device)
            parts.append(across(down(image, 0, high.start, strip), 1, wide.start, columns))
        scaled = torch.cat(parts).permute(2, 0, 1)[None]
        return scaled.clamp_(0, 1) if cubic else scaled

    def labels(self, read_labels: Reader, rows: range, columns: range) -> np.ndarray:
        """The label under the centre of each of a tile's pixels."""
        down, across = (
            ((np.arange(part.start, part.stop) + 0.5) * full / scaled).astype(np.int64)
            for part, full, scaled in zip((rows, columns), self._shape, self._scaled_shape, strict=True)
        )
        window = int(down[0]), int(across[0]), int(down[-1] - down[0] + 1), int(across[-1] - across[0] + 1)
        return read_labels(window)[np.ix_(down - down[0], across - across[0])]

    def outputs(self, show: Callable[[Place, torch.Tensor], None] | None) -> Iterator[tuple[Place, torch.Tensor]]:
        """Strips of the image with the network's outputs at full size, for every pixel once."""
        parts, (height, width) = self._blended(), self._scaled_shape
        if self._preprocessing.size:
            whole = self._of_tile(0, 0)
            height, width = whole.shape[1:]
            parts = iter([(range(height), range(width), whole)])
        down, across = Resampler(height, self._shape[0]), Resampler(width, self._shape[1])
        for own_rows, own_columns, values in parts:
            rows = range(down.first_from(own_rows.start), down.first_from(own_rows.stop))
            columns = range(across.first_from(own_columns.start), across.first_from(own_columns.stop))
            for strip in _parts(rows, self._strip_values // (len(values) * max(len(columns), 1))) if columns else ():
                needed = down.sources(strip)
                first = max(needed.start, own_rows.start)
                part = values[:, first - own_rows.start : needed.stop - own_rows.start]
                # Contiguous, since reducing over channels takes longer when they are the innermost axis.
                part = down(across(part, 2, own_columns.start, columns), 1, first, strip).contiguous()
                place = np.s_[strip.start : strip.stop, columns.start : columns.stop]
                if show:
                    show(place, part)
                yield place, part

    def _blended(self) -> Iterator[tuple[range, range, torch.Tensor]]:
        """Each tile's own part, with one more row and column to interpolate towards, which the fade leaves alone."""
        rows, columns = self._rows, self._columns
        fade_down, fade_across = rows.fade(self._device)[:, None], columns.fade(self._device)
        carried = 4 * len(self._model.objective.outputs) * rows.overlap * columns.stride
        # With many channels a wide image goes in upright panels, each of which repeats the tiles to its left.
        for panel in _parts(range(columns.count), max(CARRIED_BYTES // carried, 4)):
            above: dict[int, torch.Tensor] = {}
            for row in range(rows.count):
                left = self._of_tile(row, panel.start - 1)[:, :, columns.stride :].clone() if panel.start else None
                for column in panel:
                    values = self._of_tile(row, column)
                    if left is not None:
                        values[:, :, : columns.overlap].lerp_(left, 1 - fade_across)
                    left = values[:, :, columns.stride :].clone()
                    values = values[:, :, : len(columns.own(column)) + 1]
                    if row:
                        values[:, : rows.overlap].lerp_(above.pop(column), 1 - fade_down)
                    if row + 1 < rows.count:
                        above[column] = values[:, rows.stride :].clone()
                    yield rows.own(row), columns.own(column), values[:, : len(rows.own(row)) + 1]

    def _of_tile(self, row: int, column: int) -> torch.Tensor:
        pixels = self.pixels(self._rows.tile(row), self._columns.tile(column))
        with autocast(choose_precision("auto", self._device), self._device):
            return self._model.network(pixels)[0].float()


def _parts(whole: range, length: int) -> list[range]:
    length = max(length, 1)
    return [whole[start : start + length] for start in range(0, len(whole), length)]
