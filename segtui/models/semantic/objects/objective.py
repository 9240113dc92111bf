"""Objects with their classes. The network gives a logit for each class, and then the `Cues`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from segtui.data.classes import Class
from segtui.data.instances import Instances
from segtui.data.prediction import LEAST_CONF, USUAL_CONF, Prediction
from segtui.data.rle import RunMask
from segtui.metrics.confusion import Confusion
from segtui.metrics.objects import ObjectCounts, object_scores, object_scores_by_class
from segtui.models.semantic.class_sums import class_sums
from segtui.models.semantic.objective import ClassMap, ClassObjective, Place, Truth
from segtui.models.semantic.objects.cues import Cues, cue_sums, cue_targets, outline_weights, turned
from segtui.models.semantic.objects.fitting import Example, fit_rules
from segtui.models.semantic.objects.fragments import Fragments
from segtui.models.semantic.objects.rules import JOINS, Rules
from segtui.models.transfer import to_device

# For the classes and for the cues, the weights of the plain mean, the weighted mean, and the mean Dice loss.
_WEIGHTS = ((-1, 0), (-0.5, 0.5), (1, 0.25))


@functools.cache
def _terms(classes: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A matrix that sums the columns of the classes, and leaves that of the cues by itself; and `_WEIGHTS`."""
    groups = np.eye(2, dtype=np.float32)[[0] * classes + [1]]
    return to_device(groups, device), to_device(np.array(_WEIGHTS, np.float32), device)


@dataclass(frozen=True)
class Counts:
    """Of one case. Its objects are counted in each of its samples."""

    pixels: Confusion
    objects: tuple[ObjectCounts, ...]

    def __add__(self, other: Counts) -> Counts:
        return Counts(self.pixels + other.pixels, self.objects + other.objects)


@dataclass
class ObjectObjective:
    classes: tuple[Class, ...]
    countable: tuple[int, ...]  # the ids of the classes that come as objects, as cars do and the sky does not
    underlying: tuple[int, ...] = ()  # of those whose labels go on beneath other objects, as a wall's under its windows
    voxel: tuple[float, ...] = (1.0, 1.0)  # the proportions of the network's pixels
    rules: Rules = field(default_factory=Rules)

    task, main_title = "objects", "object F1"
    leading: Sequence[str] = field(default=("object_f1", "count_error", "mask_ap"), init=False)
    graph_outputs: Sequence[str] = field(default=("labels", "probabilities", "cues"), init=False)

    def __post_init__(self) -> None:
        self._of_classes = ClassObjective(self.classes, by_case=len(self.voxel) == 3)
        self.outputs: Sequence[str] = [*self._of_classes.outputs, *Cues.names(len(self.voxel))]

    @classmethod
    def from_json(cls, classes: tuple[Class, ...], stored: Mapping[str, Any]) -> ObjectObjective:
        countable, underlying, voxel = (tuple(stored[key]) for key in ("countable", "underlying", "voxel"))
        rules = msgspec.convert(stored["rules"], Rules)
        weights = stored["rules"]["joins"] | {"real": stored["rules"]["real"]}  # as stored, since `Rules` has defaults
        if weights.keys() != {*JOINS, "real"} or not all("base" in one for one in weights.values()):
            raise ValueError("its rules for objects are not whole")
        if not countable or not set(countable) <= {one.id for one in classes}:
            raise ValueError("its countable classes are not among its classes")
        return cls(classes, countable, underlying, voxel, rules)

    def to_json(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("countable", "underlying", "voxel")}
        return {"objects": settings | {"rules": self.fitted}}

    @property
    def fitted(self) -> dict[str, Any]:
        return asdict(self.rules)

    @fitted.setter
    def fitted(self, stored: dict[str, Any]) -> None:
        self.rules = Rules(**stored)

    def targets(
        self, labels: np.ndarray, numbers: np.ndarray | None = None, scales: Sequence[float] = ()
    ) -> np.ndarray:
        assert numbers is not None
        cues = cue_targets(numbers, self.voxel, scales or [1] * labels.ndim)
        return np.concatenate([self._of_classes.targets(labels), cues])

    def turned(self, targets: Tensor, matrices: Tensor) -> Tensor:
        return turned(targets, matrices)

    def loss_sums(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The rows of `class_sums`, with the cues as one more column."""
        logits, cues = outputs.split([len(self.classes), len(self.outputs) - len(self.classes)], 1)
        return torch.cat([class_sums(logits, targets[:, :1], outline_weights(targets)), cue_sums(cues, targets)], 1)

    def loss(self, sums: Tensor) -> Tensor:
        """That of the classes, their cross-entropy near outlines, the error of the cues, and the Dice of contacts."""
        groups, weights = _terms(len(self.classes), sums.device)
        amounts, (values, shared, found) = sums[:2].detach(), sums[2:].split([2, 1, 1])
        true, present = amounts[:1], amounts[:1].sign()
        dice = present * (1 - 2 * shared / (found + (true + 1)))
        # Each of the three rows is averaged over the classes, and over the cues.
        totals, counts = torch.cat([values, dice]) @ groups, torch.cat([amounts, present]) @ groups
        return (totals * (weights / counts.clamp(min=1))).sum()

    def fit(self, examples: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.rules = fit_rules([self._example(*one) for one in examples])

    def _example(self, outputs: Tensor, targets: Tensor) -> Example:
        shape, (classes, numbers) = tuple(outputs.shape[1:]), targets[:2].cpu().numpy()
        whole = tuple(slice(0, side) for side in shape), self.condensed(outputs).cpu()
        _, fragments = self._read([whole], shape, [1] * len(shape), False)
        # Pixels of a countable class that are in no object are a crowd.
        crowded = np.isin(classes, self._countable_places) & (numbers <= 0)
        return Example.of(fragments.regions(), fragments.numbers, numbers, np.where(crowded, -1, classes))

    def condensed(self, outputs: Tensor) -> Tensor:
        return torch.cat([self._of_classes.condensed(outputs[: len(self.classes)]), outputs[len(self.classes) :]])

    def decode(
        self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, ...], scales: Sequence[float], confidence: bool
    ) -> Prediction:
        """The objects are listed from the top down, the doubtful ones too."""
        prediction, fragments = self._read(parts, shape, scales, confidence)
        objects, of_fragments = self.rules.join(fragments.regions())
        scores = self.rules.scores(objects)
        kept = np.flatnonzero((scores >= LEAST_CONF) & (objects.areas > 0))
        kept = kept[np.argsort(objects.means.place[kept, 0], kind="stable")]
        listed = np.zeros(len(scores), np.int32)
        listed[kept] = np.arange(1, len(kept) + 1)
        numbers = fragments.finished(
            listed[of_fragments], lambda rows: np.isin(prediction.labels[rows], self.countable)
        )
        del fragments
        masks, ids = Instances.of_labels(numbers).masks, np.array([one.id for one in self.classes])
        found = Instances.of_masks(masks, shape, ids[objects.classes[kept]], scores[kept])
        return replace(prediction, instances=replace(found, masks=tuple(self._filled(found))))

    def _read(
        self, parts: Iterable[tuple[Place, Tensor]], shape: tuple[int, ...], scales: Sequence[float], confidence: bool
    ) -> tuple[Prediction, Fragments]:
        class_map, fragments = ClassMap(self.classes, shape, confidence), Fragments(shape, scales)
        countable = torch.full((len(self.classes),), -1)
        countable[self._countable_places] = torch.tensor(self._countable_places, dtype=torch.int64)
        for place, condensed in parts:
            class_map.add(place, winners := condensed[0].long(), sure := condensed[1])
            fragments.add(place, condensed, countable[winners], sure)
        return class_map.prediction(), fragments

    @property
    def _countable_places(self) -> list[int]:
        return [place for place, one in enumerate(self.classes) if one.id in self.countable]

    def _filled(self, found: Instances) -> Iterator[RunMask]:
        for mask, class_id in zip(found.masks, found.class_ids.tolist(), strict=True):
            if class_id in self.underlying:
                box, pixels = mask.cropped()
                mask = RunMask.from_array(ndimage.binary_fill_holes(pixels), [side.start for side in box], mask.shape)
            yield mask

    def decode_in_graph(self, outputs: Tensor) -> tuple[Tensor, ...]:
        cues = Cues.of_outputs(outputs)
        plain = torch.cat([cues.depth.sigmoid(), cues.contact.sigmoid(), cues.way], 1)
        return *self._of_classes.decode_in_graph(outputs[:, : len(self.classes)]), plain

    def count(self, truth: Truth, predicted: Prediction) -> Counts:
        assert truth.instances is not None and predicted.instances is not None
        objects = ObjectCounts.of(truth.instances, predicted.instances, truth.labels, USUAL_CONF)
        return Counts(self._of_classes.count(truth, predicted), (objects,))

    def scores(self, cases: Sequence[Counts], groups: Sequence[str] = ()) -> dict[str, Any]:
        counts = [one for case in cases for one in case.objects]
        each = [group for group, case in zip(groups, cases, strict=False) for _ in case.objects]
        scores, by_class = self._of_classes.scores([case.pixels for case in cases]), object_scores_by_class(counts)
        rows = scores["per_class"] and [row | by_class.get(row["id"], {}) for row in scores["per_class"]]
        return {**object_scores(counts, each or None), **scores, "per_class": rows}

    def curves(self, scores: dict[str, Any]) -> dict[str, float]:
        return {key: scores[key] for key in self.leading if scores[key] is not None} | self._of_classes.curves(scores)
