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
from segtui.metrics.confusion import Confusion, case_dice, positions

Place = tuple[slice, ...]  # a part of an image or a volume
Decoded = tuple[np.ndarray, np.ndarray | None, float]  # a prediction's labels, confidence and uncertainty


class Objective(Protocol):
    classes: tuple[Class, ...]
    outputs: Sequence[str]  # a name for each of the network's channels
    main_score: str  # the key, in `scores`, of the one that chooses the best weights
    main_title: str

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Of the shape of a class map. Negative values do not count."""

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For outputs [B, channels, ...]. The sums of the strips of a large image add up to those of the whole."""

    def loss(self, sums: Tensor) -> Tensor: ...

    def decode(self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, ...], confidence: bool) -> Decoded:
        """From outputs [channels, ...] that cover an image once, and are too large to be held together."""

    def decode_in_graph(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's labels and probabilities, in operations that ONNX has."""

    def count(self, truth: np.ndarray, predicted: np.ndarray) -> Any:
        """What `scores` needs to know of one image or volume. Those of a case's slices add up with `+`."""

    def scores(self, cases: Sequence[Any]) -> dict[str, Any]:
        """From the counts of each case, as results and checkpoints hold them. Each is None if there is no case."""

    def curves(self, scores: dict[str, Any]) -> dict[str, float]:
        """The figures to chart while training."""


@dataclass
class ClassObjective:
    """One class for each pixel. The network gives a logit for each class, in the order of `classes`."""

    classes: tuple[Class, ...]
    by_case: bool = False  # volumes are judged by the mean over cases

    def __post_init__(self) -> None:
        self.main_score, self.main_title = ("case_dice", "Dice") if self.by_case else ("miou", "mIoU")
        self.outputs: Sequence[str] = [each.name for each in self.classes]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels == IGNORE, IGNORE, positions(self.classes, labels)).astype(np.int16)

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[4, classes]: each one's pixels, their log-probability, their probability, and its own over all pixels."""
        outputs, targets = outputs.flatten(2, -2), targets.flatten(1, -2)  # a volume's slices, as more rows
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

    def decode(self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, ...], confidence: bool) -> Decoded:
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

    def scores(self, cases: Sequence[Confusion]) -> dict[str, Any]:
        total = sum(cases[1:], cases[0]) if cases else None
        scores = {"miou": total and total.miou, "per_class": total and total.per_class()}
        if not self.by_case:
            return scores
        mean, by_id = case_dice(cases)
        rows = total and [row | {"case_dice": by_id[row["id"]]} for row in total.per_class()]
        return {"case_dice": mean, **scores, "per_class": rows}

    def curves(self, scores: dict[str, Any]) -> dict[str, float]:
        key, name = ("case_dice", "dice") if self.by_case else ("iou", "iou")
        each = {f"{name}/{row['name']}": row[key] for row in scores["per_class"] if row[key] is not None}
        return {self.main_score: scores[self.main_score], "miou": scores["miou"], **each}
