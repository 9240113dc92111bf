"""Every object in an image, from a SAM-like model prompted with a grid of points."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoConfig, AutoImageProcessor, AutoModelForMaskGeneration

from segtui.data.instances import Instances
from segtui.errors import InputError
from segtui.internals.torch import map_tensors
from segtui.models.compiler import Compiler
from segtui.models.device_filter import DeviceFilter
from segtui.models.hub import load_pretrained
from segtui.models.mask_filter import Grid, stable_masks, suppress
from segtui.models.precision import DTYPES, autocast
from segtui.models.sam2.grid_decoder import GridDecoder
from segtui.models.sam2.hiera import HieraEncoder
from segtui.models.sam2.image import input_size, load_sam2, to_pixel_values
from segtui.models.sam2.upscaler import Upscaler

PLAIN_BATCH = {"cpu": 4, "accelerator": 64}
PLAIN_BATCHES_A_WAIT = {"cpu": 1, "accelerator": 16}
WARM_UP_FRAME = (1080, 1920)
# The fast decoder writes in place through views, which MPS has been known to get wrong without an error.
CHECKED_DEVICES = ("mps",)
OTHER_ARCHITECTURES = ("sam", "edgetam", "edgetam_video", "sam3_tracker", "sam3_video")


class GridSegmenter:
    """Runs the model's own forward pass over the grid. Subclasses change only how the logits come about.

    `precision` is that of the encoder. The decoder, which decides which masks there are, stays in fp32.
    """

    decoder = "plain"

    def __init__(self, model: Any, grid: Grid, precision: str = "fp32") -> None:
        self.model, self.grid, self.precision = model, grid, precision
        self.size = input_size(model.config)
        self.encode: Callable[[Tensor], Any] = model.get_image_embeddings
        self._device = model.device
        kind = "cpu" if self._device.type == "cpu" else "accelerator"
        self._batch, self._batches_a_wait = PLAIN_BATCH[kind], PLAIN_BATCHES_A_WAIT[kind]
        self._filter = None if kind == "cpu" else DeviceFilter()

    def in_fp32(self) -> GridSegmenter:
        """The same model, uncompiled and in fp32, to compare with."""
        return type(self)(self.model, self.grid)

    def __call__(self, image: np.ndarray) -> Instances:
        """The masks of a uint8 RGB image, best score first."""
        return self._masks(image, self.grid)

    def compile(self, compiler: Compiler) -> None:
        """Compiles now, on a blank frame, so that no image's time holds any of it."""
        if compiler.mode is None:
            return
        blank = np.zeros((*WARM_UP_FRAME, 3), np.uint8)
        nothing_kept = replace(self.grid, conf=-1e9, stability=2)
        self._masks(blank, replace(nothing_kept, points_per_side=1))  # fills tables, which would cost a second compile
        self._compile_parts(compiler)
        for side in (7, 1, 7):  # a batch of one has a graph of its own, and a CUDA graph is recorded on a later call
            self._masks(blank, replace(nothing_kept, points_per_side=side))

    def _compile_parts(self, compiler: Compiler) -> None:
        compiler.compile("encoder", self, "encode")
        if self._filter:
            compiler.compile("mask filter", self._filter, "measure", varies=True, dynamic=True)

    @torch.inference_mode()
    def _masks(self, image: np.ndarray, grid: Grid) -> Instances:
        return self.keep(self.logits(image, grid), image.shape, grid)

    def keep(self, batches: Iterable[tuple[Tensor, Tensor]], shape: tuple[int, ...], grid: Grid) -> Instances:
        """The masks, at the size of the frame, that are stable and that no better one hides."""
        height, width = shape[:2]
        if self._filter:
            return self._filter(batches, height, width, grid)
        found = (stable_masks(logits.float(), scores, height, width, grid.stability) for logits, scores in batches)
        return suppress(Instances.joined(found, (height, width)), grid.iou)

    def logits(self, image: np.ndarray, grid: Grid) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of logits that span the whole image, and their predicted IoUs, where those are above `conf`."""
        return self._forward(to_pixel_values(image, self.size, self._device), grid, self.size, self.size)

    def _embeddings(self, pixel_values: Tensor) -> Any:
        with autocast(self.precision, self._device):
            return map_tensors(Tensor.float, self.encode(pixel_values))

    def _forward(self, pixel_values: Tensor, grid: Grid, width: int, height: int) -> Iterator[tuple[Tensor, Tensor]]:
        embeddings = self._embeddings(pixel_values)
        for points in grid.points(width, height, self._device).split(self._batch * self._batches_a_wait):
            outputs = [
                self.model(image_embeddings=embeddings, input_points=some[None, :, None])
                for some in points.split(self._batch)
            ]
            logits = torch.cat([output.pred_masks.flatten(0, 2) for output in outputs])
            scores = torch.cat([output.iou_scores.flatten() for output in outputs])
            if len(passed := (scores > grid.conf).nonzero()[:, 0]):
                yield from ((logits[some], scores[some]) for some in passed.split(3 * self._batch))


class FastSam2Segmenter(GridSegmenter):
    """`precision` is that of the encoder and of the upscaling."""

    decoder = "fast"

    def __init__(self, model: Any, grid: Grid, precision: str = "fp32") -> None:
        super().__init__(model, grid, precision)
        self.encode = HieraEncoder(model) if HieraEncoder.supports(model) else model.get_image_embeddings
        self._upscaler = Upscaler(model.mask_decoder, DTYPES[precision])

    def _compile_parts(self, compiler: Compiler) -> None:
        super()._compile_parts(compiler)
        compiler.compile("upscaler", self._upscaler, varies=True)

    def logits(self, image: np.ndarray, grid: Grid) -> Iterator[tuple[Tensor, Tensor]]:
        embeddings = self._embeddings(to_pixel_values(image, self.size, self._device))
        decoder = GridDecoder(self.model, embeddings, upscaler=self._upscaler)
        return decoder.masks(grid.points(self.size, self.size, self._device), grid.conf)


class ProcessorSegmenter(GridSegmenter):
    """Other architectures, whose own image processor knows their normalisation and whether they pad or stretch."""

    def __init__(self, model: Any, processor: Any, grid: Grid, precision: str = "fp32") -> None:
        super().__init__(model, grid, precision)
        self._processor = processor

    def in_fp32(self) -> GridSegmenter:
        return ProcessorSegmenter(self.model, self._processor, self.grid)

    def logits(self, image: np.ndarray, grid: Grid) -> Iterator[tuple[Tensor, Tensor]]:
        inputs = self._processor(images=image, input_data_format="channels_last", return_tensors="pt")
        pixel_values = inputs["pixel_values"].to(self._device)
        whole = list(pixel_values.shape[2:])
        height, width = inputs["reshaped_input_sizes"][0].tolist() if "reshaped_input_sizes" in inputs else whole
        for logits, scores in self._forward(pixel_values, grid, width, height):
            if [height, width] != whole:
                logits = F.interpolate(logits[None], whole, mode="bilinear")[0, :, :height, :width]
            yield logits, scores


def load_segmenter(
    model: str | Path, grid: Grid, device: torch.device, size: int | None, fast: bool, precision: str = "fp32"
) -> GridSegmenter:
    """The segmenter for a hub id or folder. `size` replaces the side of the square that SAM2 was trained on."""
    config = load_pretrained(AutoConfig, model, trust_remote_code=False)
    if config.model_type in ("sam2", "sam2_video"):
        sam2 = load_sam2(model, device=device)
        if size is not None:
            set_input_size(sam2, size)
        if fast and device.type in CHECKED_DEVICES and not _decoders_agree(sam2):
            print(f"The fast decoder gives other logits than SAM2's own on {device}, so that one is used.", flush=True)
            fast = False
        return (FastSam2Segmenter if fast else GridSegmenter)(sam2, grid, precision)
    if config.model_type not in OTHER_ARCHITECTURES:
        raise InputError(
            f'{model} is a "{config.model_type}" model, which cannot be prompted with a grid of points.',
            'Choose SAM2, such as "facebook/sam2.1-hiera-tiny", or SAM, EdgeTAM or the SAM3 tracker.',
        )
    other = load_pretrained(AutoModelForMaskGeneration, model, dtype=torch.float32).to(device).eval()
    if size not in (None, input_size(other.config)):
        raise InputError(f"{model} takes only images of {input_size(other.config)} pixels.", "Leave imgsz out.")
    processor = load_pretrained(AutoImageProcessor, model, trust_remote_code=False)
    return ProcessorSegmenter(other, processor, grid, precision)


@torch.inference_mode()
def _decoders_agree(model: Any) -> bool:
    image, grid = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8), Grid(points_per_side=2, conf=-1)
    ours, theirs = (
        [mask for logits, _ in kind(model, grid).logits(image, grid) for mask in logits.cpu()]
        for kind in (FastSam2Segmenter, GridSegmenter)
    )
    return len(ours) == len(theirs) and all(
        (one - other).abs().max() <= 0.01 * other.abs().max() for one, other in zip(ours, theirs, strict=True)
    )


def set_input_size(model: Any, size: int) -> None:
    step = 4 * model.config.vision_config.backbone_config.window_size_per_stage[0]
    if size % step:
        raise InputError(
            f"imgsz is {size}, but SAM2 needs a multiple of {step}.", f"Try {max(step, size // step * step)}."
        )
    model.config.prompt_encoder_config.image_size = model.prompt_encoder.input_image_size = size
    model.prompt_encoder.image_embedding_size = (size // 16, size // 16)
    model.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
