"""Segmenting and tracking with nothing of ours in them: transformers' own forward passes, processors and filters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Sam2ImageProcessor, Sam2VideoProcessor, Sam2VideoVideoProcessor

from segtui.models.mask_filter import Grid


def _image_processor(size: int) -> Sam2ImageProcessor:
    return Sam2ImageProcessor(size={"height": size, "width": size})


def plain_logits(model: Any, image: np.ndarray, grid: Grid, batch: int = 4) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of the logits whose predicted IoU passes, and those IoUs."""
    size, side = model.config.prompt_encoder_config.image_size, grid.points_per_side
    pixel_values = _image_processor(size)(images=image, return_tensors="pt").pixel_values.to(model.device)
    embeddings = model.get_image_embeddings(pixel_values)
    points = [[[(x + 0.5) * size / side, (y + 0.5) * size / side]] for y in range(side) for x in range(side)]
    for chunk in torch.tensor(points, device=model.device).split(batch):
        output = model(image_embeddings=embeddings, input_points=chunk[None])
        passed = output.iou_scores > grid.conf
        if passed.any():
            yield output.pred_masks[passed], output.iou_scores[passed]


def plain_filter(
    batches: Iterable[tuple[Tensor, Tensor]], shape: tuple[int, ...], grid: Grid
) -> tuple[list[np.ndarray], list[float]]:
    """Boolean masks [H, W] and their scores, best first."""
    processor, (height, width) = Sam2ImageProcessor(), shape[:2]
    found, scores, boxes = [], [], []
    for logits, ious in batches:
        frames = processor.post_process_masks([logits[None]], [(height, width)], binarize=False)[0]
        whole = [0, 0, width, height]
        kept = processor.filter_masks(frames, ious[None], (height, width), whole, grid.conf, grid.stability)
        found += kept[0]
        scores.append(kept[1].float().cpu())
        boxes.append(kept[2].cpu())
    if not found:
        return [], []
    masks, best, _, _ = processor.post_process_for_mask_generation(found, torch.cat(scores), torch.cat(boxes), grid.iou)
    return [torch.as_tensor(mask).numpy() for mask in masks], best.tolist()


@torch.inference_mode()
def plain_masks(model: Any, image: np.ndarray, grid: Grid, batch: int = 4) -> tuple[list[np.ndarray], list[float]]:
    return plain_filter(plain_logits(model, image, grid, batch), image.shape, grid)


class PlainTracker:
    """The streaming loop of transformers' manual, from one mask on the first frame."""

    def __init__(self, model: Any, first_mask: np.ndarray) -> None:
        size = {"height": model.image_size, "width": model.image_size}
        self._processor = Sam2VideoProcessor(_image_processor(model.image_size), Sam2VideoVideoProcessor(size=size))
        self._model, self._session = model, self._processor.init_video_session(inference_device=model.device)
        self._processor.add_inputs_to_inference_session(self._session, frame_idx=0, obj_ids=1, input_masks=first_mask)

    @torch.inference_mode()
    def step(self, frame: np.ndarray) -> np.ndarray:
        inputs = self._processor(images=frame, device=self._model.device, return_tensors="pt")
        logits = self._model(inference_session=self._session, frame=inputs.pixel_values[0]).pred_masks
        return self._processor.post_process_masks([logits], inputs.original_sizes)[0][0, 0].cpu().numpy()
