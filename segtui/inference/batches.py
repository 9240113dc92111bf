"""Takes the tiles of one image or several through a network. A GPU gets many at once, and is waited for once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from segtui.data.prediction import Prediction
from segtui.data.read_ahead import grouped, helper_threads
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place
from segtui.models.transfer import Arriving

if TYPE_CHECKING:
    from segtui.inference.tiling import OnOutputs, Tiles

GPU_PIXELS = 1 << 22  # in a batch, at most: 16 tiles of 512 px
WINDOW_VALUES = 1 << 22  # outputs of the windows that run at once elsewhere
_PIXEL_BYTES, _OUTPUT_BYTES, _GPU_SHARE = 2000, 16, 1 / 4  # a cautious guess at a pass's memory, and its share of all
_ARRIVING_VALUES = 1 << 26


class _Strip(NamedTuple):
    image: int
    place: Place
    values: Tensor


def batch_pixels(model: SemanticModel) -> int:
    """A batch is full once it has so many. A CPU gains nothing from batches, and its results would depend on them."""
    outputs, grid = len(model.objective.outputs), model.preprocessing.grid
    if model.device.type == "cuda":
        room = _GPU_SHARE * min(
            torch.cuda.get_device_properties(model.device).total_memory, model.gpu_bytes or math.inf
        )
        return int(min(room / (_PIXEL_BYTES + outputs * _OUTPUT_BYTES), GPU_PIXELS))
    if grid and grid.window:  # two at least, as one alone takes torch's slow convolution
        return max(WINDOW_VALUES // outputs // math.prod(grid.window), 2) * math.prod(grid.window)
    return 0


def pixels_together(model: SemanticModel) -> int:
    """The `held_pixels` of small images to give `predict_together`: several batches, so that their stages overlap."""
    return 4 * GPU_PIXELS if model.device.type == "cuda" else 0


def run_together(run: Callable[[Tensor], Tensor], tiles: Sequence[Tensor], pinned: bool) -> list[Tensor]:
    """The result of each of some tiles, [1, channels, ...], of which those of one shape make a batch."""
    results: dict[int, Tensor] = {}
    for shape in dict.fromkeys(tile.shape for tile in tiles):
        alike = [number for number, tile in enumerate(tiles) if tile.shape == shape]
        results |= zip(alike, _as_one_batch(run, [tiles[number] for number in alike], pinned), strict=True)
    return [results[number] for number in range(len(tiles))]


def _as_one_batch(run: Callable[[Tensor], Tensor], tiles: Sequence[Tensor], pinned: bool) -> Sequence[Tensor]:
    if len(tiles) == 1:
        return [run(tiles[0])]
    batch = torch.empty(len(tiles), *tiles[0].shape[2:], tiles[0].shape[1], pin_memory=pinned)
    torch.cat([tile.movedim(1, -1) for tile in tiles], out=batch)
    try:
        return run(batch.movedim(-1, 1)).split(1)
    except torch.OutOfMemoryError:  # the GPU is shared, or the network is larger than was guessed
        half = len(tiles) // 2
    return [*_as_one_batch(run, tiles[:half], pinned), *_as_one_batch(run, tiles[half:], pinned)]


@torch.no_grad()
def predict_together(
    images: Sequence[Tiles], confidence: bool = True, on_outputs: Sequence[OnOutputs | None] | None = None
) -> list[Prediction]:
    """Several images must be small enough to be held at once. Other threads then read and decode them."""
    model, shows = images[0].model, on_outputs or [None] * len(images)
    if len(images) == 1:
        strips = _on_host(images, _outputs(model, images[0].inputs()), shows)
        return [images[0].decode((one[1:] for one in strips), confidence)]
    with ThreadPoolExecutor(helper_threads(), "tiles") as helpers:
        inputs = itertools.chain.from_iterable(helpers.map(lambda image: list(image.inputs()), images))
        strips = _on_host(images, _outputs(model, inputs), shows)
        decoding = [
            helpers.submit(images[number].decode, [one[1:] for one in own], confidence)
            for number, own in itertools.groupby(strips, key=lambda one: one.image)
        ]
        return [one.result() for one in decoding]


def _outputs(model: SemanticModel, tiles: Iterable[Tensor]) -> Iterator[Tensor]:
    for batch in grouped(tiles, lambda tile: math.prod(tile.shape[2:]), batch_pixels(model)):
        yield from run_together(model.outputs, batch, pinned=model.device.type == "cuda")


def _on_host(images: Sequence[Tiles], outputs: Iterator[Tensor], shows: Sequence[OnOutputs | None]) -> Iterator[_Strip]:
    """The device is given its next batch before the host waits for the last one."""
    model = images[0].model
    strips = (
        _Strip(number, place, model.objective.condensed(values))
        for number, (image, show) in enumerate(zip(images, shows, strict=True))
        for place, values in image.strips(outputs, show)
    )
    if model.device.type != "cuda":
        yield from (one._replace(values=one.values.cpu()) for one in strips)
        return
    most, before = batch_pixels(model), None

    def share(strip: _Strip) -> float:
        pixels = math.prod(strip.values.shape[1:]) * math.prod(images[strip.image].scales)
        return max(pixels / most, strip.values.numel() / _ARRIVING_VALUES)

    for group in itertools.chain(grouped(strips, share, 1), [[]]):
        latest = [one[:2] for one in group], Arriving(one.values for one in group)
        if before:
            yield from (_Strip(*where, values) for where, values in zip(before[0], before[1].wait(), strict=True))
        before = latest
