"""A class map for an image of any size, from a network that takes one tile at a time.

Neighbouring tiles overlap, and their logits fade into each other. Only the overlaps are kept between tiles, so memory
does not grow with classes times pixels, as it does in MONAI's sliding window.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from segtui.errors import SegtuiError
from segtui.inference.prediction import Pixels, Prediction, Reader, as_reader
from segtui.inference.resampling import Resampler

if TYPE_CHECKING:
    from segtui.models.semantic.model import SemanticModel

OVERLAP_SHARE = 1 / 8
CARRIED_BYTES = 128 << 20  # of overlaps that wait for the next row of tiles
STRIP_VALUES = {"cpu": 1 << 22, "cuda": 1 << 26, "mps": 1 << 24}  # full-size pixels or logits at a time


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
    on_logits: Callable[[tuple[slice, slice], torch.Tensor], None] | None = None,
) -> Prediction:
    """`raw` is [H, W, bands] in the file's own type, or a reader of windows of an image of this `shape`.

    `confidence=False` is for saving memory: there is no confidence, and the labels are uint8 if their ids fit.
    The uncertainty is the mean over the pixels of one less the confidence.
    `on_logits` is shown each part of the image with its logits, from which training takes a validation loss.
    """
    read, shape = as_reader(raw, shape)
    ids = np.array([each.id for each in model.classes], np.int16)
    labels = np.empty(shape, np.int16 if confidence or ids.max() > 255 else np.uint8)
    confidences = np.empty(shape, np.float16) if confidence else None
    total = 0.0
    for rows, columns, logits in Tiles(model, read, shape).strips():
        logits = logits.contiguous()  # reducing over classes takes longer when they are the innermost axis
        highest, winners = logits.max(0)
        sure = (logits - highest).exp_().sum(0).reciprocal_()
        place = np.s_[rows.start : rows.stop, columns.start : columns.stop]
        labels[place] = ids[winners.cpu().numpy()]
        if on_logits:
            on_logits(place, logits)
        total += float(sure.sum())
        if confidences is not None:
            confidences[place] = sure.half().cpu().numpy()
    if not math.isfinite(total):
        raise SegtuiError(
            "The model's output holds NaN or infinity.",
            "Its training has probably diverged: train it again with a lower learning rate.",
        )
    return Prediction(labels, confidences, max(1 - total / labels.size, 0.0))


class Tiles:
    """One image's way through the network. Tiles are counted in pixels of the scaled image."""

    def __init__(self, model: SemanticModel, read: Reader, shape: tuple[int, int]) -> None:
        self._model, self._read, self._shape = model, read, shape
        self._device = next(model.network.parameters()).device
        self._strip_values = STRIP_VALUES.get(self._device.type, STRIP_VALUES["cpu"])
        self._rows, self._columns = (Axis.cut(side, model.tile) for side in model.scaled_shape(shape))

    @property
    def scaled_shape(self) -> tuple[int, int]:
        return self._rows.size, self._columns.size

    def places(self) -> list[tuple[range, range]]:
        """The rows and columns of each tile."""
        rows, columns = self._rows, self._columns
        return [(rows.tile(row), columns.tile(column)) for row in range(rows.count) for column in range(columns.count)]

    def strips(self) -> Iterator[tuple[range, range, torch.Tensor]]:
        """Rows, columns and their logits at full size, for every pixel once."""
        parts, (height, width) = self._blended(), self.scaled_shape
        if self._model.resize.size:
            whole = self._logits(0, 0)
            height, width = whole.shape[1:]
            parts = iter([(range(height), range(width), whole)])
        down, across = Resampler(height, self._shape[0]), Resampler(width, self._shape[1])
        for own_rows, own_columns, logits in parts:
            rows = range(down.first_from(own_rows.start), down.first_from(own_rows.stop))
            columns = range(across.first_from(own_columns.start), across.first_from(own_columns.stop))
            for strip in _parts(rows, self._strip_values // (len(logits) * max(len(columns), 1))) if columns else ():
                needed = down.sources(strip)
                first = max(needed.start, own_rows.start)
                part = logits[:, first - own_rows.start : needed.stop - own_rows.start]
                yield strip, columns, down(across(part, 2, own_columns.start, columns), 1, first, strip)

    def _blended(self) -> Iterator[tuple[range, range, torch.Tensor]]:
        """Each tile's own part, with one more row and column to interpolate towards, which the fade leaves alone."""
        rows, columns = self._rows, self._columns
        fade_down, fade_across = rows.fade(self._device)[:, None], columns.fade(self._device)
        carried = 4 * len(self._model.classes) * rows.overlap * columns.stride
        # With many classes a wide image goes in upright panels, each of which repeats the tiles to its left.
        for panel in _parts(range(columns.count), max(CARRIED_BYTES // carried, 4)):
            above: dict[int, torch.Tensor] = {}
            for row in range(rows.count):
                left = self._logits(row, panel.start - 1)[:, :, columns.stride :].clone() if panel.start else None
                for column in panel:
                    logits = self._logits(row, column)
                    if left is not None:
                        logits[:, :, : columns.overlap].lerp_(left, 1 - fade_across)
                    left = logits[:, :, columns.stride :].clone()
                    logits = logits[:, :, : len(columns.own(column)) + 1]
                    if row:
                        logits[:, : rows.overlap].lerp_(above.pop(column), 1 - fade_down)
                    if row + 1 < rows.count:
                        above[column] = logits[:, rows.stride :].clone()
                    yield rows.own(row), columns.own(column), logits[:, : len(rows.own(row)) + 1]

    def _logits(self, row: int, column: int) -> torch.Tensor:
        image = self.scaled(self._rows.tile(row), self._columns.tile(column))
        bf16 = self._device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
            return self._model.network(image[None])[0].float()

    def scaled(self, rows: range, columns: range) -> torch.Tensor:
        """float32 [channels, rows, columns]. A large image that shrinks to one tile is never held whole as floats."""
        cubic = self._model.resize.cubic
        down, across = (Resampler(*sides, cubic) for sides in zip(self._shape, self.scaled_shape, strict=True))
        wide, parts = across.sources(columns), []
        for strip in _parts(rows, int(self._strip_values / len(wide) * min(down.new_size / down.size, 1))):
            high = down.sources(strip)
            pixels = self._model.intensity.apply(self._read((high.start, wide.start, len(high), len(wide))))
            image = torch.from_numpy(pixels).to(self._device)
            parts.append(across(down(image, 0, high.start, strip), 1, wide.start, columns))
        scaled = torch.cat(parts).permute(2, 0, 1)
        return scaled.clamp_(0, 1) if cubic else scaled


def _parts(whole: range, length: int) -> list[range]:
    length = max(length, 1)
    return [whole[start : start + length] for start in range(0, len(whole), length)]
