"""What the review keeps of the true and the found objects of one image or stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.instances import Instances
from segtui.data.rasters import Raster
from segtui.data.volume import depth_of
from segtui.metrics.outcomes import Outcome, outcomes
from segtui.review.errors import ERRORS, Kind
from segtui.review.index import Span, Tally
from segtui.review.maps import SliceWriter
from segtui.review.objects import OBJECT, pack_objects

_KINDS = {
    Outcome.MATCHED: Kind.FOUND,
    Outcome.MISSED: Kind.MISSED,
    Outcome.FALSE: Kind.FALSE,
    Outcome.MERGED: Kind.MERGED,
    Outcome.SPLIT: Kind.SPLIT,
    Outcome.WRONG_CLASS: Kind.WRONG,
    Outcome.IGNORED: Kind.IGNORED,
}
_KIND_OF = np.array([_KINDS[outcome] for outcome in Outcome], np.uint8)


class ObjectWriter:
    """`append` stores bytes in the pack. The slices of a volume are held until it is whole, and then judged as one."""

    def __init__(self, raster: Raster, append: Callable[[bytes], Span]) -> None:
        self._raster, self._append = raster, append
        self._slices = SliceWriter(raster.slices, raster.shape, append)
        self._held: dict[int, tuple[np.ndarray, Instances, Instances]] = {}
        self._objects = [np.zeros(1, OBJECT)]
        self._counts: tuple[Counter[int], ...] = (Counter(), Counter(), Counter())  # matched, true and found

    def add(self, index: int, truth: np.ndarray, true: Instances, found: Instances) -> None:
        if not true.shape == found.shape == self._raster.shape:
            raise ValueError(f"The objects of {self._raster.path} are not on the grid of its file.")
        depth = depth_of(self._raster)
        if self._held and next(iter(self._held)) // depth != index // depth:
            self._judge_held()
        self._held[index] = (truth == IGNORE) * np.int8(IGNORE), true, found

    def finish(self, pixel_score: float | None) -> Tally:
        self._judge_held()
        matched, true, found = self._counts
        counts = [(one, matched[one], true[one], found[one]) for one in sorted(true | found)]
        objects = self._append(pack_objects(np.concatenate(self._objects)))
        return Tally(objects, self._slices.finish(), self._slices.runs, counts, pixel_score)

    def _judge_held(self) -> None:
        held, self._held = self._held, {}
        if len(held) == 1 or any(cut and "value" not in cut.properties for _, *cuts in held.values() for cut in cuts):
            for index, one in held.items():
                self._judge(index, *one)
            return
        nothing = Instances.of_masks([], self._raster.shape)
        absent = np.broadcast_to(np.int8(IGNORE), self._raster.shape), nothing, nothing
        labels, true, found = zip(*(held.get(index, absent) for index in range(min(held), max(held) + 1)), strict=True)
        self._judge(min(held), np.stack(labels), Instances.stacked(true), Instances.stacked(found))

    def _judge(self, index: int, labels: np.ndarray, true: Instances, found: Instances) -> None:
        """Of the slice at `index`, or of the volume that starts there."""
        judged = outcomes(true, found, labels)
        counted = judged.matches.true, judged.true != Outcome.IGNORED, judged.found != Outcome.IGNORED
        for counts, side, chosen in zip(self._counts, (true, true, found), counted, strict=True):
            counts.update(side.class_ids[chosen].tolist())

        pairs = judged.matches
        pairs = pairs.take(
            (judged.true[pairs.true] == Outcome.MATCHED) & (judged.found[pairs.found] == Outcome.MATCHED)
        )
        is_extra = ~np.isin(np.arange(len(found)), pairs.found)
        start = sum(map(len, self._objects))
        dtype = np.min_scalar_type(-(start + len(true) + len(found)))
        true_numbers = (start + np.arange(len(true))).astype(dtype)
        found_numbers = (start + len(true) - 1 + is_extra.cumsum()).astype(dtype)
        found_numbers[pairs.found] = true_numbers[pairs.true]

        true_numbers[true.crowd] = IGNORE
        truth, predicted = true.painted(true_numbers), found.painted(found_numbers)
        truth[(truth == 0) & (labels == IGNORE)] = IGNORE
        rows = _rows(true, judged.true, truth, true_numbers, index)
        rows["is_true"] = True
        self._objects += [rows, _rows(found, judged.found, predicted, found_numbers, index)[is_extra]]
        planes = (each.reshape(-1, *self._raster.shape) for each in (truth, predicted))
        for place, maps in enumerate(zip(*planes, strict=True), index):
            self._slices.add(place, *maps)


def _rows(objects: Instances, judged: np.ndarray, painted: np.ndarray, numbers: np.ndarray, index: int) -> np.ndarray:
    rows = np.zeros(len(objects), OBJECT)
    rows["class_id"], rows["kind"], rows["pixels"] = objects.class_ids, _KIND_OF[judged], objects.areas
    starts, stops, owners = objects.runs()
    starts, stops, owners = (each[np.isin(rows["kind"], ERRORS)[owners]] for each in (starts, stops, owners))

    def voxels(places: np.ndarray) -> np.ndarray:
        along = np.transpose(np.unravel_index(places, objects.shape, "F"))
        return np.pad(along, ((0, 0), (3 - len(objects.shape), 0))) + np.array([index, 0, 0])

    wrong, firsts, which = np.unique(owners, return_index=True, return_inverse=True)
    first, last = np.minimum.reduceat(voxels(starts), firsts), np.maximum.reduceat(voxels(stops - 1), firsts)
    # The point to go to is the middle of a run: near the object's own middle, and not under a smaller object.
    middles = (starts + stops) // 2
    is_hidden = painted[np.unravel_index(middles, objects.shape, "F")] != numbers[owners]
    distances = np.abs(2 * voxels(middles) - (first + last)[which]).sum(axis=1)
    rows["first"][wrong], rows["last"][wrong] = first, last
    rows["inside"][wrong] = voxels(middles[np.lexsort((distances, is_hidden, owners))[firsts]])
    return rows
