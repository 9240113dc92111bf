"""Mask2Former, MaskFormer, OneFormer and EoMT, each run and read as its own processor does.

The processors' own post-processing can't serve: it holds every query's mask at the size of the photo, and most of it
paints the objects over each other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional
from transformers.image_transforms import get_size_with_aspect_ratio

from segtui.errors import InputError
from segtui.models.hub import load_pretrained
from segtui.models.queries.things import things_of
from segtui.models.semantic.loading import load_processor

_MASK2FORMER_SIDE = 384  # at which its processor reads every mask


class Queries(NamedTuple):
    """The answer for the photo, or for one window of it."""

    classes: Tensor  # probabilities [queries, classes], without that of "no object"
    masks: Tensor  # logits [queries, h, w], without the padding
    start: int  # of the window, along the photo's longer side
    rest: int  # how far the last window starts from the first


class QueryModel:
    def __init__(self, model: str, config: Any, device: torch.device) -> None:
        self._kind, self._device = config.model_type.removesuffix("_dinov3"), device
        # OneFormer's processor would fetch a list of classes from a dataset on the Hub, which only training needs.
        own = load_processor(model, **{"class_info_file": None} if self._kind == "oneformer" else {})
        self._processor = own or _usual_processor(config)
        self.things = things_of(model, config, self._processor)
        if self._kind == "eomt" and not self._processor.do_split_image:  # it takes one size alone
            self._processor.do_pad = bool(self._processor.size.get("shortest_edge"))
        self._task: dict[str, dict[str, Any]] = {"instance": {}, "semantic": {}}  # further inputs for each
        if self._kind == "oneformer":
            tokenizer = load_pretrained(_Tokenizer, model, trust_remote_code=False)
            for task, inputs in self._task.items():
                words = tokenizer([f"the task is {task}"], padding="max_length", max_length=config.task_seq_len)
                inputs["task_inputs"] = torch.tensor(np.multiply(words.input_ids, words.attention_mask), device=device)
        network = transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING[type(config)]
        self._network = load_pretrained(network, model, dtype=torch.float32).to(device).eval()
        self.is_told_its_task = self._kind == "oneformer"

    def ask(self, photo: np.ndarray, task: str) -> Iterator[Queries]:
        """The answer for each window. Only a semantic EoMT has several."""
        channels = torch.from_numpy(photo.transpose(2, 0, 1).copy())
        inputs = self._processor(images=[channels], input_data_format="channels_first", return_tensors="pt")
        starts = [int(start) for _, start, _ in inputs.get("patch_offsets") or [(0, 0, 0)]]
        for start, pixels in zip(starts, inputs["pixel_values"], strict=True):
            given = {"pixel_mask": inputs["pixel_mask"].to(self._device)} if "pixel_mask" in inputs else {}
            output = self._network(pixels[None].to(self._device), **given, **self._task[task])
            masks, filled = output.masks_queries_logits, pixels.shape[1:]
            if self._kind == "eomt":
                masks, size = functional.interpolate(masks, filled, mode="bilinear"), self._processor.size
                if self._processor.do_pad and not self._processor.do_split_image:
                    filled = get_size_with_aspect_ratio(photo.shape[:2], size["shortest_edge"], size["longest_edge"])
            else:
                filled = int(given["pixel_mask"][0, :, 0].sum()), int(given["pixel_mask"][0, 0].sum())
            if self._kind == "mask2former":
                sides = [max(side, _MASK2FORMER_SIDE) for side in masks.shape[2:]]
                masks = functional.interpolate(masks, sides, mode="bilinear")
            height, width = np.ceil(np.multiply(masks.shape[2:], filled) / pixels.shape[1:]).astype(int)
            classes = output.class_queries_logits[0].softmax(1)[:, :-1]
            if not (classes.sum() + masks.sum()).isfinite():
                raise InputError("The model's output holds NaN or infinity.", "Its weights are probably damaged.")
            yield Queries(classes, masks[0, :, :height, :width], start, starts[-1])

    def candidates(self, answer: Queries) -> list[tuple[int, int, float]]:
        """The query, class and score of each object that the model may mean, best first."""
        count, classes = answer.classes.shape
        if self._kind == "eomt":
            (scores, labels), queries = answer.classes.max(1), torch.arange(count, device=self._device)
        else:
            scores, pairs = answer.classes.flatten().topk(count)
            queries, labels = pairs // classes, pairs % classes
        if self._kind != "oneformer":
            sure = torch.stack([mask[mask > 0].sigmoid().mean().nan_to_num() for mask in answer.masks])
            scores = scores * sure[queries]
        return sorted(zip(queries.tolist(), labels.tolist(), scores.tolist(), strict=True), key=lambda one: -one[2])


def class_scores(answers: Iterable[Queries], upright: bool) -> Tensor:
    """[classes, h, w]. Windows lie below each other in an `upright` photo, and are averaged where they overlap."""
    axis, total = 1 if upright else 2, None
    for classes, masks, start, rest in answers:
        if total is None:  # the last channel counts the windows
            total = masks.new_zeros(classes.shape[1] + 1, *np.add(masks.shape[1:], (rest, 0) if upright else (0, rest)))
        window = total.narrow(axis, start, masks.shape[axis])
        window[:-1] += torch.einsum("qc,qhw->chw", classes, masks.sigmoid())
        window[-1] += 1
    assert total is not None
    return total[:-1].div_(total[-1])


class _Tokenizer:
    """Without its files transformers makes up an empty one, which would pass for a cached copy."""

    @staticmethod
    def from_pretrained(model: str, **settings: Any) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, **settings)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise FileNotFoundError("it has no tokenizer, by which OneFormer is told its task.")
        return tokenizer


def _usual_processor(config: Any) -> Any:
    if config.model_type.startswith("eomt"):
        return transformers.EomtImageProcessor(size=dict.fromkeys(("shortest_edge", "longest_edge"), config.image_size))
    return getattr(transformers, type(config).__name__.replace("Config", "ImageProcessor"))()
