"""What is concluded from a finished job's record: its workload's judge, and a command's results."""

from __future__ import annotations

import traceback
from dataclasses import asdict

from segtui.config.workload import load_named
from segtui.record.events.writer import EventWriter
from segtui.record.state.attempt import AttemptState, Cause
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder


def ask_judge(judge: str, folder: RunFolder, writer: EventWriter) -> Cause | None:
    """Record the judge's results and checks. There is a cause only if the judge itself fails."""
    try:
        verdict = load_named(judge)(read_run(folder))
    except Exception as error:
        traceback.print_exc()
        return Cause("exception", f"The workload's judge failed: {type(error).__name__}: {error}")
    writer.emit("info", results=dict(verdict.results))
    for check in verdict.checks:
        writer.emit("check", **asdict(check))
    return None


def command_results(state: AttemptState) -> dict[str, float | None]:
    return {
        "loss": state.series["loss"].total.last if "loss" in state.series else None,
        "items_per_s": state.rate_sum / state.rate_seconds if state.rate_seconds else None,
    }
