"""The objects of one image or volume, with the ids that every format gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from segtui.data.classes import Class, is_background
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.data.rasters.geometry import Geometry
from segtui.inference.frames import Frame
from segtui.inference.outputs.measures import Columns, measured
from segtui.inference.outputs.runs import connected, grouped, sums_within, touching
from segtui.inference.pixels import as_reader


def object_classes(classes: Sequence[Class]) -> list[Class]:
    return [one for one in classes if not is_background(one.name)]


def classes_in(labels: np.ndarray, classes: Sequence[Class]) -> list[Class]:
    """Those that occur, less the background."""
    seen = np.zeros(max(one.id for one in classes) + 1, bool)
    for start in range(0, len(labels), 256):
        rows = labels[start : start + 256].ravel()
        seen[rows[0]] = seen[rows[1:][rows[1:] != rows[:-1]]] = True
    return [one for one in object_classes(classes) if seen[one.id]]


@dataclass(frozen=True, eq=False, repr=False)
class Objects:
    """The one at index n has the id n + 1."""

    class_ids: np.ndarray
    scores: np.ndarray | None
    means: np.ndarray  # [objects, bands], in the file's own values
    cuts: Sequence[Instances]  # through each slice, with the id as their "value". A flat image has one.
    indices: Sequence[int | None]  # of those slices, as `Frame` counts them
    is_3d: bool  # if not, the objects of a stack lie in one slice each
    place: Mapping[str, int]  # in a file of several series or time points
    known_classes: Sequence[Class]
    geometry: Geometry

    def __len__(self) -> int:
        return len(self.class_ids)

    def __repr__(self) -> str:
        return f"<{len(self):,} objects: {self.counts}>"

    @property
    def classes(self) -> list[str]:
        names = {one.id: one.name for one in self.known_classes}
        return [names[number] for number in self.class_ids.tolist()]

    @property
    def counts(self) -> dict[str, int]:
        """By the name of each class, even of one that has none."""
        counts = dict.fromkeys((one.name for one in object_classes(self.known_classes)), 0)
        for name in self.classes:
            counts[name] = counts.get(name, 0) + 1
        return counts

    @cached_property
    def ids(self) -> np.ndarray:
        """The label image, int32 [H, W] or [slices, H, W]. Where objects overlap, it shows the smallest."""
        planes = [cut.painted(cut.properties["value"].astype(np.int32)) for cut in self.cuts]
        return planes[0] if len(planes) == 1 else np.stack(planes)

    @property
    def masks(self) -> Sequence[np.ndarray]:
        """Each one whole, as booleans in the shape of `ids`. They are made as they are asked for."""
        return _Masks(self)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        columns = self.columns()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def columns(self) -> Columns:
        scores = [None] * len(self) if self.scores is None else self.scores.round(4).tolist()
        first: Columns = {"id": list(range(1, len(self) + 1)), "class": self.classes, "score": scores}
        first |= {"frame" if name == "time" else name: [step] * len(self) for name, step in self.place.items()}
        return first | measured(self.cuts, self.is_3d, self.means, self.geometry)


@dataclass
class _Masks(Sequence[np.ndarray]):
    objects: Objects

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(chosen := range(len(self))[index], range):
            return [self[one] for one in chosen]
        cuts = [cut.take(cut.properties["value"] == chosen + 1) for cut in self.objects.cuts]
        planes = [cut.masks[0].to_array() if cut else np.zeros(cut.shape, bool) for cut in cuts]
        return planes[0] if len(planes) == 1 else np.stack(planes)


class _Slice(NamedTuple):
    """What is kept of a slice: runs and sums, and not pixels, so that a stack may be larger than memory."""

    frame: int | None
    found: Instances
    sums: np.ndarray


class ObjectCollector:
    """Takes the frames of one file. A volume's objects have their sizes and ids only after its last slice."""

    def __init__(self, min_area: int, with_means: bool) -> None:
        self._min_area, self._with_means = min_area, with_means
        self._waiting: dict[tuple[int, ...], list[_Slice]] = {}  # by place, as time points may take turns in a file

    def add(
        self, frame: Frame, prediction: Prediction, classes: Sequence[Class], place: Mapping[str, int], depth: int
    ) -> Objects | None:
        """The objects at this `place` in the file, once all its `depth` slices have come."""
        geometry, own = frame.raster.geometry if frame.raster else Geometry(), prediction.instances
        found = _regions(prediction, classes) if own is None else own.take(own.areas > 0)
        read = frame.unstretched or frame.read
        sums = sums_within(found, read, geometry.nodata) if self._with_means else np.zeros((len(found), 2, 0))
        self._waiting.setdefault(key := tuple(place.values()), []).append(_Slice(frame.index, found, sums))
        if len(self._waiting[key]) < depth:
            return None
        indices, slices, each_sums = zip(*self._waiting.pop(key), strict=True)
        every = Instances.joined(slices, found.shape)
        is_3d = depth > 1 and (own is None or "value" in (every or own).properties)
        if not (is_3d and every):
            groups = np.arange(len(every))
        elif own is None:
            groups = _joined_regions(slices)
        else:
            groups = np.unique(every.properties["value"], return_inverse=True)[1]

        def totals(values: np.ndarray) -> np.ndarray:
            added = np.zeros((groups.max(initial=-1) + 1, *values.shape[1:]))
            np.add.at(added, groups, values)
            return added

        kept = (areas := totals(every.areas)) >= self._min_area
        class_ids = every.class_ids[np.unique(groups, return_index=True)[1]][kept]
        scores = None if every.scores is None else (totals(every.scores * every.areas) / areas)[kept]
        ids = np.split((np.cumsum(kept) * kept)[groups], np.cumsum(list(map(len, slices)))[:-1])
        cuts = [_cut(*pair, class_ids, scores) for pair in zip(slices, ids, strict=True)]
        sums = totals(np.concatenate(each_sums))[kept]
        means = sums[:, 0] / np.where(sums[:, 1], sums[:, 1], np.nan)
        return Objects(class_ids, scores, means, cuts, indices, is_3d, place, classes, geometry)


def _joined_regions(slices: Sequence[Instances]) -> np.ndarray:
    """For each region of each slice in turn, the number of the region in 3D that it is part of."""
    links, first = [], 0
    for these, those in pairwise(slices):
        ours, theirs = touching(these, those, (-1, 0, 1))
        pairs = np.unique(these.runs()[2][ours] * len(those) + those.runs()[2][theirs])
        links.append(np.stack(np.divmod(pairs, max(len(those), 1))) + np.array([[first], [first + len(these)]]))
        first += len(these)
    return connected(np.concatenate(links, 1), first + len(slices[-1]))


def _regions(prediction: Prediction, classes: Sequence[Class]) -> Instances:
    """Each connected region of each class but the background, scored by its mean confidence."""
    whole = Instances.of_labels(prediction.labels, {one.id: one.id for one in object_classes(classes)})
    starts, stops, owners = whole.runs()
    groups = connected(touching(whole, whole, [1]), len(starts))
    class_ids = whole.class_ids[owners[np.unique(groups, return_index=True)[1]]]
    regions = Instances.of_masks(grouped(starts, stops, groups, whole.shape), whole.shape, class_ids)
    if prediction.confidence is None:
        return regions
    sums = sums_within(regions, as_reader(prediction.confidence[..., None], None)[0])
    return replace(regions, scores=sums[:, 0, 0] / regions.areas)


def _cut(pieces: Instances, ids: np.ndarray, class_ids: np.ndarray, scores: np.ndarray | None) -> Instances:
    """One mask for each id above 0, of all the pieces that have it."""
    pieces, ids = pieces.take(ids > 0), ids[ids > 0]
    own, (starts, stops, owners) = np.unique(ids), pieces.runs()
    masks = pieces.masks if np.array_equal(own, ids) else grouped(starts, stops, ids[owners], pieces.shape)
    own_scores = None if scores is None else scores[own - 1]
    return Instances.of_masks(masks, pieces.shape, class_ids[own - 1], own_scores, value=own)
