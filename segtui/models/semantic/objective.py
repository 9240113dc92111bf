"""What a network learns: its targets, its loss, what its outputs mean, and how they are scored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from segtui.data.classes import IGNORE, Class
from segtui.errors import SegtuiError
from segtui.metrics.confusion import Confusion, positions

Place = tuple[slice, slice]  # rows and columns of an image
Decoded = tuple[np.ndarray, np.ndarray | None, float]  # a prediction's labels, confidence and uncertainty


class Objective(Protocol):
    classes: tuple[Class, ...]
    outputs: Sequence[str]  # a name for each of the network's channels
    main_score: str  # the key, in `scores`, of the one that chooses the best weights
    main_title: str

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """[h, w] for a class map. Negative values do not count."""

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For outputs [B, channels, h, w]. The sums of the strips of a large image add up to those of the whole."""

    def loss(self, sums: Tensor) -> Tensor: ...

    def decode(self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, int], confidence: bool) -> Decoded:
        """From outputs [channels, h, w] that cover an image once, and are too large to be held together."""

    def decode_in_graph(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's labels and probabilities, in operations that ONNX has."""

    def count(self, truth: np.ndarray, predicted: np.ndarray) -> Any:
        """What `scores` needs to know of one image. The counts of images add up with `+`."""

    def scores(self, counts: Any) -> dict[str, Any]:
        """As results and checkpoints hold them. Each is None if `counts` is."""

    def curves(self, scores: dict[str, Any]) -> dict[str, float]:
        """The figures to chart while training."""


@dataclass
class ClassObjective:
    """One class for each pixel. The network gives a logit for each class, in the order of `classes`."""

    classes: tuple[Class, ...]
    main_score, main_title = "miou", "mIoU"

    def __post_init__(self) -> None:
        self.outputs: Sequence[str] = [each.name for each in self.classes]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels == IGNORE, IGNORE, positions(self.classes, labels)).astype(np.int16)

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[4, classes]: each one's pixels, their log-probability, their probability, and its own over all pixels."""
        log_probabilities = outputs.float().contiguous().log_softmax(1)
        counted, places = (targets >= 0)[:, None], targets.clamp(min=0)[:, None].long()
        of_truth = log_probabilities.gather(1, places)
        # Row by row, because millions of values added to one float32 would each be rounded away.
        rows = log_probabilities.new_zeros(*targets.shape[:2], outputs.shape[1])
        by_truth = [
            rows.scatter_add(2, places[:, 0], values[:, 0]).sum((0, 1))
            for values in (counted.float(), of_truth * counted, of_truth.exp() * counted)
        ]
        return torch.stack([*by_truth, (log_probabilities.exp() * counted).sum((0, 2, 3))])

    def loss(self, sums: Tensor) -> Tensor:
        """Cross-entropy plus the mean Dice of the classes present, so a rare one weighs as much as the background.

        MONAI's DiceCELoss has no ignored pixels, and counts the classes that a small crop happens to lack.
        """
        pixels, log_probability, shared, predicted = sums
        present = pixels > 0
        dice = 1 - 2 * shared / (pixels + predicted + 1)
        return -log_probability.sum() / pixels.sum().clamp(min=1) + (dice * present).sum() / present.sum().clamp(min=1)

    def decode(self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, int], confidence: bool) -> Decoded:
        """Without `confidence`, labels are uint8 if their ids fit. The uncertainty is one less the mean confidence."""
        ids = np.array([each.id for each in self.classes], np.int16)
        labels = np.empty(shape, np.int16 if confidence or ids.max() > 255 else np.uint8)
        confidences = np.empty(shape, np.float16) if confidence else None
        total = 0.0
        for place, logits in parts:
            highest, winners = logits.max(0)
            sure = (logits - highest).exp_().sum(0).reciprocal_()
            labels[place] = ids[winners.cpu().numpy()]
            total += float(sure.sum())
            if confidences is not None:
                confidences[place] = sure.half().cpu().numpy()
        if not math.isfinite(total):
            advice = "Its training has probably diverged: train it again with a lower learning rate."
            raise SegtuiError("The model's output holds NaN or infinity.", advice)
        return labels, confidences, max(1 - total / labels.size, 0.0)

    def decode_in_graph(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        ids = torch.tensor([each.id for each in self.classes], dtype=torch.int32)
        return ids[outputs.argmax(1)], outputs.softmax(1)

    def count(self, truth: np.ndarray, predicted: np.ndarray) -> Confusion:
        return Confusion(self.classes).add(truth, predicted)

    def scores(self, counts: Confusion | None) -> dict[str, Any]:
        return {"miou": counts and counts.miou, "per_class": counts and counts.per_class()}

    def curves(self, scores: dict[str, Any]) -> dict[str, float]:
        ious = {f"iou/{each['name']}": each["iou"] for each in scores["per_class"] if each["iou"] is not None}
        return {"miou": scores["miou"], **ious}
