"""What a network learns: its targets, its loss, what its outputs mean, and how they are scored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor

from segtui.data.classes import IGNORE, Class
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.errors import SegtuiError
from segtui.metrics.confusion import Confusion, case_dice, positions
from segtui.models.semantic.class_sums import class_sums

if TYPE_CHECKING:
    from segtui.data.dataset import Sample

Place = tuple[slice, ...]  # a part of an image or a volume


@dataclass(frozen=True, eq=False)
class Truth:
    """The labels of one image or volume."""

    labels: np.ndarray
    instances: Instances | None = None  # only for a model of objects

    @classmethod
    def of(cls, sample: Sample, objective: Objective) -> Truth:
        return cls(sample.read_labels(), sample.read_instances() if objective.task == "objects" else None)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """int32: each object's own from 1, 0 for a crowd or no object, and IGNORE as in the labels."""
        if self.instances is None:
            return None
        objects, labels = self.instances, self.labels
        own = (np.arange(1, len(objects) + 1) * ~objects.crowd).astype(np.int32)
        numbers = objects.painted(own)
        # Where objects of two classes overlap, the labels say which is in front.
        behind = (numbers > 0) & (np.append(0, objects.class_ids).astype(np.int16)[numbers] != labels)
        for class_id in np.unique(labels[behind]):
            alike = objects.class_ids == class_id
            np.copyto(numbers, objects.take(alike).painted(own[alike]), where=behind & (labels == class_id))
        numbers[self.labels == IGNORE] = IGNORE
        return numbers


class Objective(Protocol):
    task: str
    classes: tuple[Class, ...]
    outputs: Sequence[str]  # a name for each of the network's channels
    graph_outputs: Sequence[str]  # and for each result of `decode_in_graph`
    leading: Sequence[str]  # the keys of the chief `scores`. The first chooses the best weights.
    main_title: str
    fitted: dict[str, Any]  # what `fit` chose, as JSON. It belongs with the weights that it was chosen for.

    def to_json(self) -> dict[str, Any]:
        """What a checkpoint must hold beside the task and the classes."""

    def targets(
        self, labels: np.ndarray, numbers: np.ndarray | None = None, scales: Sequence[float] = ()
    ) -> np.ndarray:
        """int16 [channels, ...] for a part of a `Truth`. Where all are IGNORE, a pixel does not count.

        `scales` are the network's pixels to one of the labels, along each axis, if those differ.
        """

    def turned(self, targets: Tensor, matrices: Tensor) -> Tensor:
        """In place, for crops that were turned or zoomed. Each matrix takes a step in the source to one in its crop."""

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Both are [B, channels, ...]. The sums of the strips of a large image add up to those of the whole."""

    def loss(self, sums: Tensor) -> Tensor: ...

    def fit(self, examples: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Chooses what gradients can't, from the outputs and the targets of some training images."""

    def condensed(self, outputs: Tensor) -> Tensor:
        """All that `decode` needs of outputs [channels, ...], in few channels, as they may have to leave a GPU."""

    def decode(
        self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, ...], scales: Sequence[float], confidence: bool
    ) -> Prediction:
        """From `condensed` outputs on the host that cover an image once, and are too large to be held together."""

    def decode_in_graph(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """A batch's labels, its probabilities and whatever else there is, in operations that ONNX has."""

    def count(self, truth: Truth, predicted: Prediction) -> Any:
        """What `scores` needs to know of one image or volume. Those of a case's slices add up with `+`."""

    def scores(self, cases: Sequence[Any], groups: Sequence[str] = ()) -> dict[str, Any]:
        """From the counts of each case, as results and checkpoints hold them. Each is None if there is no case.

        Intervals need the cases' `groups`.
        """

    def curves(self, scores: dict[str, Any]) -> dict[str, float]:
        """The figures to chart while training."""


class ClassMap:
    """Gathers the likeliest class of each pixel. Without `confidence`, labels are uint8 if their ids fit."""

    def __init__(self, classes: Sequence[Class], shape: tuple[int, ...], confidence: bool) -> None:
        self._ids, self._total = np.array([each.id for each in classes], np.int16), 0.0
        self._labels = np.empty(shape, np.int16 if confidence or self._ids.max() > 255 else np.uint8)
        self._confidences = np.empty(shape, np.float16) if confidence else None

    def add(self, place: Place, winners: Tensor, sure: Tensor) -> None:
        """With the position of each pixel's class, and its probability."""
        self._labels[place] = self._ids[winners.numpy()]
        self._total += float(sure.sum())
        if not math.isfinite(self._total):
            advice = "Its training has probably diverged: train it again with a lower learning rate."
            raise SegtuiError("The model's output holds NaN or infinity.", advice)
        if self._confidences is not None:
            self._confidences[place] = sure.half().numpy()

    def prediction(self) -> Prediction:
        """The uncertainty is one less the mean confidence."""
        return Prediction(self._labels, self._confidences, max(1 - self._total / self._labels.size, 0.0))


@dataclass
class ClassObjective:
    """One class for each pixel. The network gives a logit for each class, in the order of `classes`."""

    classes: tuple[Class, ...]
    by_case: bool = False  # volumes are judged by the mean over cases

    task = "classes"

    def __post_init__(self) -> None:
        self.leading: Sequence[str] = ["case_dice" if self.by_case else "miou"]
        self.main_title = "Dice" if self.by_case else "mIoU"
        self.outputs: Sequence[str] = [each.name for each in self.classes]
        self.graph_outputs: Sequence[str] = ["labels", "probabilities"]
        self.fitted: dict[str, Any] = {}

    def to_json(self) -> dict[str, Any]:
        return {}

    def targets(
        self, labels: np.ndarray, numbers: np.ndarray | None = None, scales: Sequence[float] = ()
    ) -> np.ndarray:
        return np.where(labels == IGNORE, IGNORE, positions(self.classes, labels)).astype(np.int16)[None]

    def turned(self, targets: Tensor, matrices: Tensor) -> Tensor:
        return targets

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return class_sums(outputs, targets)

    def loss(self, sums: Tensor) -> Tensor:
        """Cross-entropy plus the mean Dice of the classes present, so a rare one weighs as much as the background.

        MONAI's DiceCELoss has no ignored pixels, and counts the classes that a small crop happens to lack.
        """
        pixels, log_probability, shared, predicted = sums
        pixels = pixels.detach()
        present, dice = pixels.sign(), 1 - 2 * shared / (predicted + (pixels + 1))
        return dice @ present / present.sum().clamp(min=1) - log_probability.sum() / pixels.sum().clamp(min=1)

    def fit(self, examples: Iterable[tuple[Tensor, Tensor]]) -> None:
        """The likeliest class needs no threshold."""

    def condensed(self, outputs: Tensor) -> Tensor:
        """The position of the likeliest class, and its probability."""
        highest, winners = outputs.max(0)
        return torch.stack([winners.float(), (outputs - highest).exp_().sum(0).reciprocal_()])

    def decode(
        self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, ...], scales: Sequence[float], confidence: bool
    ) -> Prediction:
        class_map = ClassMap(self.classes, shape, confidence)
        for place, (winners, sure) in parts:
            class_map.add(place, winners.long(), sure)
        return class_map.prediction()

    def decode_in_graph(self, outputs: Tensor) -> tuple[Tensor, ...]:
        ids = torch.tensor([each.id for each in self.classes], dtype=torch.int32)
        return ids[outputs.argmax(1)], outputs.softmax(1)

    def count(self, truth: Truth, predicted: Prediction) -> Confusion:
        return Confusion(self.classes).add(truth.labels, predicted.labels)

    def scores(self, cases: Sequence[Confusion], groups: Sequence[str] = ()) -> dict[str, Any]:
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
        return {self.leading[0]: scores[self.leading[0]], "miou": scores["miou"], **each}
