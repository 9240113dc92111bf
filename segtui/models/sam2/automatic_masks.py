"""Every object in an image, from a SAM-like model prompted with a grid of points."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoConfig, AutoImageProcessor, AutoModelForMaskGeneration

from segtui.data.rle import RunMask
from segtui.errors import InputError
from segtui.models.hub import load_pretrained
from segtui.models.mask_filter import Grid, stable_masks, suppress
from segtui.models.sam2.grid_decoder import GridDecoder
from segtui.models.sam2.hiera import HieraEncoder
from segtui.models.sam2.image import input_size, load_sam2, to_pixel_values

PLAIN_BATCH = {"cpu": 4, "accelerator": 64}
# The fast decoder writes in place through views, which MPS has been known to get wrong without an error.
CHECKED_DEVICES = ("mps",)
OTHER_ARCHITECTURES = ("sam", "edgetam", "edgetam_video", "sam3_tracker", "sam3_video")


class GridSegmenter:
    """Runs the model's own forward pass over the grid. Subclasses change only how the logits come about."""

    decoder = "plain"

    def __init__(self, model: Any, grid: Grid, batch: int | None = None) -> None:
        self.model, self.grid = model, grid
        self.size = input_size(model.config)
        self._batch = batch or PLAIN_BATCH["cpu" if model.device.type == "cpu" else "accelerator"]

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> list[RunMask]:
        """The masks of a uint8 RGB image, best score first."""
        height, width = image.shape[:2]
        masks = []
        for logits, scores in self._logits(image):
            masks += stable_masks(logits, scores, height, width, self.grid.stability)
        return suppress(masks, self.grid.iou)

    def _logits(self, image: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of logits that span the whole image, and their predicted IoUs, where those are above `conf`."""
        return self._forward(to_pixel_values(image, self.size, self.model.device), self.size, self.size)

    def _forward(self, pixel_values: Tensor, width: int, height: int) -> Iterator[tuple[Tensor, Tensor]]:
        embeddings = self.model.get_image_embeddings(pixel_values)
        for points in self.grid.points(width, height, self.model.device).split(self._batch):
            output = self.model(image_embeddings=embeddings, input_points=points[None, :, None])
            passed = output.iou_scores > self.grid.conf
            if passed.any():
                yield output.pred_masks[passed], output.iou_scores[passed]


class FastSam2Segmenter(GridSegmenter):
    decoder = "fast"

    def __init__(self, model: Any, grid: Grid) -> None:
        super().__init__(model, grid)
        self._encode = HieraEncoder(model) if HieraEncoder.supports(model) else model.get_image_embeddings

    def _logits(self, image: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        decoder = GridDecoder(self.model, self._encode(to_pixel_values(image, self.size, self.model.device)))
        return decoder.masks(self.grid.points(self.size, self.size, self.model.device), self.grid.conf)


class ProcessorSegmenter(GridSegmenter):
    """Other architectures, whose own image processor knows their normalisation and whether they pad or stretch."""

    def __init__(self, model: Any, processor: Any, grid: Grid) -> None:
        super().__init__(model, grid)
        self._processor = processor

    def _logits(self, image: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        inputs = self._processor(images=image, input_data_format="channels_last", return_tensors="pt")
        pixel_values = inputs["pixel_values"].to(self.model.device)
        whole = list(pixel_values.shape[2:])
        height, width = inputs["reshaped_input_sizes"][0].tolist() if "reshaped_input_sizes" in inputs else whole
        for logits, scores in self._forward(pixel_values, width, height):
            if [height, width] != whole:
                logits = F.interpolate(logits[None], whole, mode="bilinear")[0, :, :height, :width]
            yield logits, scores


def load_segmenter(model: str | Path, grid: Grid, device: torch.device, size: int | None, fast: bool) -> GridSegmenter:
    """The segmenter for a hub id or folder. `size` replaces the side of the square that SAM2 was trained on."""
    config = load_pretrained(AutoConfig, model, trust_remote_code=False)
    if config.model_type in ("sam2", "sam2_video"):
        sam2 = load_sam2(model, device=device)
        if size is not None:
            _set_input_size(sam2, size)
        if fast and device.type in CHECKED_DEVICES and not _decoders_agree(sam2):
            print(f"The fast decoder gives other logits than SAM2's own on {device}, so that one is used.", flush=True)
            fast = False
        return FastSam2Segmenter(sam2, grid) if fast else GridSegmenter(sam2, grid)
    if config.model_type not in OTHER_ARCHITECTURES:
        raise InputError(
            f'{model} is a "{config.model_type}" model, which cannot be prompted with a grid of points.',
            'Choose SAM2, such as "facebook/sam2.1-hiera-tiny", or SAM, EdgeTAM or the SAM3 tracker.',
        )
    other = load_pretrained(AutoModelForMaskGeneration, model, dtype=torch.float32).to(device).eval()
    if size not in (None, input_size(other.config)):
        raise InputError(f"{model} takes only images of {input_size(other.config)} pixels.", "Leave imgsz out.")
    return ProcessorSegmenter(other, load_pretrained(AutoImageProcessor, model, trust_remote_code=False), grid)


@torch.inference_mode()
def _decoders_agree(model: Any) -> bool:
    image, grid = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8), Grid(points_per_side=2, conf=-1)
    ours, theirs = (
        [mask for logits, _ in kind(model, grid)._logits(image) for mask in logits.cpu()]
        for kind in (FastSam2Segmenter, GridSegmenter)
    )
    return len(ours) == len(theirs) and all(
        (one - other).abs().max() <= 0.01 * other.abs().max() for one, other in zip(ours, theirs, strict=True)
    )


def _set_input_size(model: Any, size: int) -> None:
    step = 4 * model.config.vision_config.backbone_config.window_size_per_stage[0]
    if size % step:
        raise InputError(
            f"imgsz is {size}, but SAM2 needs a multiple of {step}.", f"Try {max(step, size // step * step)}."
        )
    model.config.prompt_encoder_config.image_size = model.prompt_encoder.input_image_size = size
    model.prompt_encoder.image_embedding_size = (size // 16, size // 16)
    model.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
