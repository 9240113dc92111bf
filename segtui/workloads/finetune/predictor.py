"""SAM2's mask for each labelled object of an image, prompted from that object's label."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional
from transformers import Sam2Model

from segtui.data.rle import RunMask
from segtui.models.precision import autocast
from segtui.models.sam2.image import input_size
from segtui.models.sam2.training import mask_logits
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.samples import prompt_for

_OBJECTS_AT_ONCE = 4


@dataclass(frozen=True)
class PromptPredictor:
    model: Sam2Model
    embed: Callable[[ObjectImage], list[torch.Tensor]]
    prompt: str
    precision: str

    def __call__(self, image: ObjectImage) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each object's true and predicted mask, at the image's full size."""
        model, size = self.model.eval(), input_size(self.model.config)
        embeddings, masks = self.embed(image), image.masks()
        while truths := list(itertools.islice(masks, _OBJECTS_AT_ONCE)):
            prompts = torch.stack([prompt_for(RunMask.from_array(mask > 0), self.prompt, size) for mask in truths])
            with torch.no_grad(), autocast(self.precision, model.device):
                logits = mask_logits(model, embeddings, prompts[None].to(model.device))
            for truth, small in zip(truths, logits.float().split(1, dim=1), strict=True):
                yield truth, (functional.interpolate(small, image.slice.shape, mode="bilinear")[0, 0] > 0).cpu().numpy()
