"""A run's own time axis."""

from __future__ import annotations

import math
from bisect import bisect_right

from segtui.record.state.run import RunState


class WorkClock:
    """Turns wall time into seconds of work, so that the night between a stop and a resume takes no room on a chart."""

    def __init__(self, state: RunState) -> None:
        self.starts: list[float] = []
        self._shifts: list[float] = []
        covered = -math.inf
        for start, end in sorted((held.started, held.updated) for held in state.attempts if held.started):
            if start > covered:
                self._shifts.append(self._shifts[-1] + start - covered if self.starts else start)
                self.starts.append(start)
            covered = max(covered, end)
        if not self.starts:
            self.starts, self._shifts = [state.spec.created], [state.spec.created]

    def __call__(self, t: float) -> float:
        return max(t - self._shifts[max(bisect_right(self.starts, t) - 1, 0)], 0.0)
