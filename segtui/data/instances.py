"""The objects of one image or volume. Time and memory grow with their outlines, and not with the image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from segtui.data.rle import RunMask, Shape, counted, positions


class Instance(NamedTuple):
    """One row of `Instances`."""

    class_id: int
    mask: RunMask
    score: float | None
    crowd: bool


@dataclass(frozen=True, eq=False)
class Instances:
    """Each array has one entry an object. Objects may overlap."""

    shape: Shape
    masks: tuple[RunMask, ...]
    class_ids: np.ndarray
    scores: np.ndarray | None  # None for labels, and for a model that gives none
    crowd: np.ndarray  # a crowd is a labelled region of many objects, in which a prediction is neither right nor wrong
    properties: Mapping[str, np.ndarray] = field(default_factory=dict)  # whatever else their source knows of each

    @classmethod
    def of_masks(
        cls,
        masks: Iterable[RunMask],
        shape: Shape,
        class_ids: ArrayLike = 1,
        scores: ArrayLike | None = None,
        crowd: ArrayLike = False,
        **properties: ArrayLike,
    ) -> Instances:
        """A single value stands for every object."""
        masks = tuple(masks)

        def column(values: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
            return np.broadcast_to(np.asarray(values, dtype), len(masks))

        scored = None if scores is None else column(scores, float)
        others = {name: column(values) for name, values in properties.items()}
        return cls(tuple(shape), masks, column(class_ids, np.int64), scored, column(crowd, bool), others)

    @classmethod
    def of_coco(
        cls,
        rles: Iterable[Mapping[str, Any]],
        shape: Shape,
        class_ids: ArrayLike = 1,
        scores: ArrayLike | None = None,
        crowd: ArrayLike = False,
    ) -> Instances:
        return cls.of_masks(map(RunMask.from_coco, rles), shape, class_ids, scores, crowd)

    @classmethod
    def of_labels(cls, labels: np.ndarray, class_ids: Mapping[int, int] | None = None) -> Instances:
        """One object for each value of a label image, in rising order. The property "value" holds those values.

        `class_ids` says which values are objects, and of which class. Without it, each above 0 is one of class 1.
        """
        masks = _masks_by_value(labels, None if class_ids is None else list(class_ids))
        classes = 1 if class_ids is None else [class_ids[value] for value in masks]
        return cls.of_masks(masks.values(), labels.shape, classes, value=list(masks))

    @classmethod
    def of_regions(
        cls, labels: np.ndarray, class_ids: Sequence[int], confidence: np.ndarray | None = None
    ) -> Instances:
        """Each connected region of these classes in a class map, scored by its mean confidence."""
        from scipy import ndimage  # slow to import

        masks: list[RunMask] = []
        classes = []
        for class_id in class_ids:
            numbers, count = ndimage.label(labels == class_id, np.ones((3,) * labels.ndim))
            masks.extend(_masks_by_value(numbers, None).values())
            classes += [class_id] * count
        if confidence is None:
            return cls.of_masks(masks, labels.shape, classes)
        scores = [confidence[box][pixels].mean(dtype=np.float64) for box, pixels in map(RunMask.cropped, masks)]
        return cls.of_masks(masks, labels.shape, classes, scores)

    @classmethod
    def joined(cls, parts: Iterable[Instances], shape: Shape) -> Instances:
        """The objects of all the parts, which must have the same properties, and all have scores or none."""
        if not (parts := [part for part in parts if part]):
            return cls.of_masks([], shape, scores=[])
        scores = [part.scores for part in parts if part.scores is not None]
        return cls.of_masks(
            itertools.chain.from_iterable(part.masks for part in parts),
            shape,
            np.concatenate([part.class_ids for part in parts]),
            np.concatenate(scores) if scores else None,
            np.concatenate([part.crowd for part in parts]),
            **{name: np.concatenate([part.properties[name] for part in parts]) for name in parts[0].properties},
        )

    @classmethod
    def stacked(cls, slices: Sequence[Instances]) -> Instances:
        """The objects of a volume, from their cuts through each slice. Those with one "value" are one object.

        It has the class and the score of its largest cut.
        """
        cuts, shape = cls.joined(slices, slices[0].shape), (len(slices), *slices[0].shape)
        if not cuts:
            return cls.of_masks([], shape, scores=None if slices[0].scores is None else [], value=[])
        values, order = cuts.properties["value"], np.argsort(-cuts.areas, kind="stable")
        known, firsts = np.unique(values[order], return_index=True)
        numbers = np.zeros(shape, np.min_scalar_type(len(known)))
        for plane, one in zip(numbers, slices, strict=True):
            if one:
                plane[:] = one.painted(np.searchsorted(known, one.properties["value"]) + 1)
        masks = _masks_by_value(numbers, None)
        return replace(cuts.take(order[firsts][np.array(list(masks)) - 1]), shape=shape, masks=tuple(masks.values()))

    def with_numbers(self, numbers: np.ndarray) -> Instances:
        """These objects as a label image shows them, which holds what `id_map` gives: turned, say, or one slice of it.

        The property "value" is each one's number there.
        """
        masks = _masks_by_value(numbers, None)
        values = np.array(list(masks), np.int64)
        shown = self.take(values - 1)
        properties = {**shown.properties, "value": values}
        return replace(shown, shape=numbers.shape, masks=tuple(masks.values()), properties=properties)

    def cuts(self, by_slice: Callable[[np.ndarray], np.ndarray]) -> list[Instances]:
        """The reverse of `stacked`. `by_slice` turns an array of this shape to the file's slices."""
        return [self.with_numbers(plane) for plane in by_slice(self.id_map())]

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: int) -> Instance:
        score = None if self.scores is None else float(self.scores[index])
        return Instance(int(self.class_ids[index]), self.masks[index], score, bool(self.crowd[index]))

    def __iter__(self) -> Iterator[Instance]:
        return (self[index] for index in range(len(self)))

    def take(self, chosen: np.ndarray | Sequence[int]) -> Instances:
        """Those at these indices, in that order, or those where this boolean array is true."""
        kept = np.arange(len(self))[chosen]
        masks, scores = tuple(self.masks[index] for index in kept), None if self.scores is None else self.scores[kept]
        others = {name: values[kept] for name, values in self.properties.items()}
        return Instances(self.shape, masks, self.class_ids[kept], scores, self.crowd[kept], others)

    @cached_property
    def areas(self) -> np.ndarray:
        starts, stops, owners = self.runs()
        return np.bincount(owners, stops - starts, len(self)).astype(np.int64)

    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each run of every mask starts, where it has ended, and the index of its object."""
        edges = np.concatenate([np.zeros(0, np.int64), *(mask.edges for mask in self.masks)])
        return edges[::2], edges[1::2], np.repeat(np.arange(len(self)), [len(mask.edges) // 2 for mask in self.masks])

    def painting_order(self) -> list[int]:
        """Indices, largest first, so that the smallest object stays on top, and the first of equal ones."""
        return list(np.argsort(self.areas, kind="stable")[::-1].tolist())

    def id_map(self) -> np.ndarray:
        """One more than the index of the smallest object at each pixel, or 0, in the smallest type that holds them."""
        return self.painted(np.arange(1, len(self) + 1, dtype=np.min_scalar_type(len(self))))

    def class_map(self) -> np.ndarray:
        """int16: the class of the smallest object at each pixel, or 0."""
        return self.painted(self.class_ids.astype(np.int16))

    def painted(self, values: np.ndarray) -> np.ndarray:
        """Each object's own one of these values where it is the smallest, and else 0."""
        painted, order = np.zeros(self.shape, values.dtype), self.painting_order()
        starts, stops, owners = self.take(order).runs()
        firsts = np.ravel_multi_index(np.unravel_index(starts, self.shape, "F"), self.shape)
        lengths, stride, shown = stops - starts, math.prod(self.shape[1:]), values[order][owners]
        for part in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(np.cumsum(lengths) >> 20))):
            runs, steps = counted(lengths[part])  # of a million pixels at a time
            painted.put(firsts[part][runs] + steps * stride, shown[part][runs])  # which writes them in order
        return painted


def _masks_by_value(labels: np.ndarray, wanted: list[int] | None) -> dict[int, RunMask]:
    """One pass finds where the value changes down a column. There one value's run ends, and another's starts."""
    columns = labels.reshape(len(labels), -1)
    changes = np.ones((len(columns) + 1, columns.shape[1]), bool)
    np.not_equal(columns[1:], columns[:-1], out=changes[1:-1])
    y, x = np.divmod(np.flatnonzero(changes), columns.shape[1])
    places = positions([y, *np.unravel_index(x, labels.shape[1:])], labels.shape)
    starts, stops = y < len(columns), y > 0
    values = np.concatenate([columns[y[starts], x[starts]], columns[y[stops] - 1, x[stops]]])
    kept = values > 0 if wanted is None else np.isin(values, wanted)
    values, edges = values[kept], np.concatenate([places[starts], places[stops]])[kept]
    order = np.lexsort((edges, values))
    found, firsts = np.unique(values[order], return_index=True)
    parts = np.split(edges[order], firsts)[1:]
    return {int(value): RunMask(part, labels.shape) for value, part in zip(found, parts, strict=True)}
