"""The JSON export: what `segtui show --json` prints, with each run's settings and the points of its charts."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any, TextIO

from segtui.record.events.lines import plain
from segtui.record.state.result import SCHEMA
from segtui.record.state.series import Series
from segtui.record.state.training_axes import WorkClock
from segtui.report.export.subject import Member, Subject


def _columns(series: Series, clock: WorkClock) -> dict[str, list[float | None]]:
    points = series.points()
    measured = [point if point.values > point.nonfinite else None for point in points]
    return {
        "elapsed_s": [round(clock(point.t), 3) for point in points],
        **{key: [point and getattr(point, key) for point in measured] for key in ("mean", "min", "max")},
        "count": [point.values for point in points],
        "nonfinite": [point.nonfinite for point in points],
    }


def _run(member: Member) -> dict[str, Any]:
    if (state := member.state) is None:
        return {**member.result, "spec": None, "phases": None, "series": None}
    clock = WorkClock(state)
    return {
        **member.result,
        "spec": asdict(state.spec),
        "phases": [{"elapsed_s": round(clock(t), 3), "name": name} for t, name in state.phases],
        "series": {name: _columns(held, clock) for name in state.series_names if (held := state.series(name))},
    }


def write(subject: Subject, file: TextIO) -> None:
    document: dict[str, Any] = _run(subject.own) if subject.own else {"schema": SCHEMA}
    if subject.comparison:
        document["comparison"] = subject.comparison
        document["runs"] = [{"variant": member.label, **_run(member)} for member in subject.members]
    json.dump(plain(document), file, indent=1, allow_nan=False)
    file.write("\n")
