"""SAM2, shown each object of an image by a box or points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.data.rasters.intensity import Intensity
from segtui.inference.pixels import Pixels, as_reader, reduced_photo
from segtui.models.mask_filter import stable_masks
from segtui.models.sam2.image import input_size, load_sam2, to_pixel_values
from segtui.models.sam2.prompt import Prompt

BATCH = {"cpu": 4, "accelerator": 64}
MOST_PIXELS = 1 << 24  # the model sees a sixteenth of that


class PromptedPredictor:
    def __init__(self, model: str, device: torch.device, weights: str = "pretrained") -> None:
        self._model, self._device = load_sam2(model, weights, device), device
        self._size = input_size(self._model.config)
        self._batch = BATCH["cpu" if device.type == "cpu" else "accelerator"]

    @torch.inference_mode()
    def predict(self, raw: Pixels, shape: tuple[int, int] | None, objects: Sequence[tuple[int, Prompt]]) -> Prediction:
        """`objects` are class ids with prompts in the image's pixels. A prompt that finds nothing gives no instance."""
        read, shape = as_reader(raw, shape)
        photo, _ = reduced_photo(read, shape, Intensity(), MOST_PIXELS)
        embeddings, found = self.encode(photo), []
        # Prompts of one batch must have one form, since padding a prompt changes its mask.
        for _, alike in groupby(objects, key=lambda one: (one[1].box is None, len(one[1].clicks))):
            group = list(alike)
            for batch in (group[start : start + self._batch] for start in range(0, len(group), self._batch)):
                prompts = self._tensors([prompt for _, prompt in batch], shape)
                output = self._model(image_embeddings=embeddings, **prompts, multimask_output=False)
                for (class_id, _), logits, score in zip(batch, output.pred_masks[0], output.iou_scores[0], strict=True):
                    masks = stable_masks(logits, score, shape[0], shape[1], stability=0)
                    found.append(replace(masks, class_ids=np.full(len(masks), class_id)))
        return Prediction.of_instances(Instances.joined(found, shape))

    @torch.inference_mode()
    def encode(self, photo: np.ndarray) -> list[torch.Tensor]:
        return list(self._model.get_image_embeddings(to_pixel_values(photo, self._size, self._device)))

    @torch.inference_mode()
    def mask(self, embeddings: list[torch.Tensor], prompt: Prompt, shape: tuple[int, int]) -> np.ndarray:
        """One click may mean a part or the whole, so the model then takes the best of three masks."""
        is_vague = prompt.box is None and len(prompt.clicks) == 1
        output = self._model(image_embeddings=embeddings, **self._tensors([prompt], shape), multimask_output=is_vague)
        best = output.iou_scores[0, 0].argmax(0, keepdim=True)
        found = stable_masks(output.pred_masks[0, 0, best], output.iou_scores[0, 0, best], *shape, stability=0)
        return found.masks[0].to_array() if found else np.zeros(shape, bool)

    def _tensors(self, prompts: Sequence[Prompt], shape: tuple[int, int]) -> dict[str, torch.Tensor]:
        """In pixels of the square to which SAM2 stretches the image."""
        scale, tensors = torch.tensor([self._size / shape[1], self._size / shape[0]]), {}
        if prompts[0].box is not None:
            tensors["input_boxes"] = torch.tensor([[prompt.box for prompt in prompts]]) * scale.repeat(2)
        if prompts[0].clicks:
            clicks = torch.tensor([[prompt.clicks for prompt in prompts]])
            tensors |= {"input_points": clicks[..., :2] * scale, "input_labels": clicks[..., 2].long()}
        return {name: tensor.to(self._device) for name, tensor in tensors.items()}
