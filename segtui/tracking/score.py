"""A run's masks against the truth."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from segtui.tracking.clip import TrueMasks
from segtui.tracking.overlaps import Overlaps


class Score:
    """Scores the `prompted` objects after the frame that prompts them, or with None every true object on every frame.

    An object is paired with one true object for the whole video, so a swap of two tracks costs IoU.
    """

    def __init__(self, truth: TrueMasks, prompted: Sequence[int] | None) -> None:
        self._truth, self._prompted = truth, prompted
        self._overlaps = Overlaps()
        self._pairs: dict[int, int] = {}  # true id to prompted id, as they overlap on the prompted frame
        self.frames: list[int] = []  # those that were scored

    def add(self, index: int, ids: np.ndarray) -> float | None:
        """Returns the frame's own IoU, to show live."""
        true = self._truth(index)
        if true is None:
            return None
        if index == 0 and self._prompted is not None:
            first = Overlaps()
            first.add(true, ids)
            self._pairs = first.matching()
            return None
        ious = self._overlaps.add(true, ids)
        self.frames.append(index)
        visible = np.unique(true[true > 0]).tolist()
        if self._pairs:
            scores = [ious.get((t, self._pairs[t]), 0.0) for t in visible if t in self._pairs]
        else:
            scores = [max((iou for (of, _), iou in ious.items() if of == t), default=0.0) for t in visible]
            scores = sorted(scores, reverse=True)[: None if self._prompted is None else len(self._prompted)]
        return statistics.fmean(scores) if scores else None

    def numbering(self) -> tuple[dict[int, int], dict[int, int], list[int]]:
        """New ids for true and for found objects, equal where they are paired, and those that `iou_by_object` has."""
        pairs = self._pairs or self._overlaps.matching()
        if self._prompted is not None:
            return pairs, {found: found for found in self._prompted}, list(self._prompted)
        scored = sorted(self._overlaps.true)
        spare = {found: max(scored, default=0) + place for place, found in enumerate(self._overlaps.found, 1)}
        return {true: true for true in scored}, spare | {found: true for true, found in pairs.items()}, scored

    def results(self) -> dict[str, Any]:
        overlaps = self._overlaps
        pairs = self._pairs or overlaps.matching()
        if self._prompted is None:
            ious = {t: overlaps.iou(t, pairs[t]) if t in pairs else 0.0 for t in sorted(overlaps.true)}
        else:
            true_of = {found: true for true, found in pairs.items()}
            ious = {f: overlaps.iou(true_of[f], f) if f in true_of else 0.0 for f in self._prompted}
            for found, true in true_of.items():
                if not overlaps.true[true] and not overlaps.found[found]:
                    del ious[found]  # it left at once, and rightly was not found
        measured = bool(self.frames and ious)
        return {
            "mean_iou": statistics.fmean(ious.values()) if measured else None,
            "iou_by_object": {str(number): iou for number, iou in ious.items()} if measured else None,
            "scored_frames": len(self.frames),
        }
