"""Looks inside a job when somebody asks, when it stalls, and when its memory grows."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from segtui.profiling.script.reports import Reports
from segtui.record.events.writer import EventWriter
from segtui.record.schema.profile import ProcessStack, line_name
from segtui.record.state.attempt import AttemptState
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.supervise.stacks import collect_stacks, culprit
from segtui.system.process_tree import ProcessTree
from segtui.units import format_bytes

CENSUS_S, LATER_CENSUS_S = 5.0, 600.0  # counting tensors pauses the job, so later counts are far apart
LEAST_TENSORS_A_STEP = 0.05


class Inspector:
    def __init__(
        self, folder: RunFolder, attempt: Attempt, tree: ProcessTree, reports: Reports | None, writer: EventWriter
    ) -> None:
        self._folder, self._attempt, self._tree, self._reports, self._writer = folder, attempt, tree, reports, writer
        self._answered, self._traced = self._request(), read_json(folder.trace_request_file)
        self._stall: str | None = None
        self._censuses, self._census_due = 0, 0.0
        self._sizes: dict[int, list[tuple[float, int]]] = {}  # by process, a thinned history of its private memory

    def _request(self) -> Any:
        return (read_json(self._folder.stack_request_file) or {}).get("id")

    def _record_stacks(self) -> list[ProcessStack]:
        stacks = collect_stacks(self._tree.members(), self._tree.main, self._reports)
        with contextlib.suppress(OSError):
            write_json(self._attempt.stacks, {"request": self._answered, "t": time.time(), "processes": stacks})
        return stacks

    def answer(self) -> None:
        """Answer `segtui stack` and the dashboard, which may be on another host."""
        if self._reports and (wanted := read_json(self._folder.trace_request_file)) not in (None, self._traced):
            self._traced = wanted
            self._reports.request("trace")
        if (request := self._request()) not in (None, self._answered):
            self._answered = request
            self._record_stacks()

    def explain(self, warnings: dict[str, str], state: AttemptState) -> dict[str, str]:
        """The watchdog's warnings, with the line of a stall and the process that grows."""
        self._note_sizes(state)
        if not warnings["stall"]:
            self._stall = None
        elif self._stall is None:
            self._stall = self._locate_stall()
        growing = warnings["ram-growth"] or warnings["gpu-growth"]
        tensors = self._tensors() if growing else ""
        more = {"stall": self._stall, "ram-growth": self._growing_process(state) + tensors, "gpu-growth": tensors}
        return {key: message and message + (more.get(key) or "") for key, message in warnings.items()}

    def _locate_stall(self) -> str:
        stack = culprit(self._record_stacks())
        if not (stack and (at := stack["at"])):
            self._writer.emit("info", stalled_at=None)
            return ""
        self._writer.emit("info", stalled_at={**at, "role": stack["role"], "pid": stack["pid"]})
        code = f": `{at['code']}`" if at["code"] else ""
        return f" It is at {line_name(at)} ({stack['role']}, PID {stack['pid']}){code}."

    def _note_sizes(self, state: AttemptState) -> None:
        rows = state.sample.get("processes", [])
        self._sizes = {row["pid"]: self._sizes.get(row["pid"], []) for row in rows}
        for row in rows:
            history = self._sizes[row["pid"]]
            if not history or state.updated - history[-1][0] > (state.updated - history[0][0]) / 20:
                history.append((state.updated, row["uss_bytes"] or row["rss_bytes"]))

    def _growing_process(self, state: AttemptState) -> str:
        """Over the later half of each process's life, since all of them grow as they start."""
        rates: dict[str, dict[int, float]] = {}
        for row in state.sample.get("processes", []):
            history = self._sizes[row["pid"]]
            (born, _), (now, size) = history[0], history[-1]
            then, earlier = next(point for point in history if point[0] >= (born + now) / 2)
            if now > then and size > earlier:
                rates.setdefault(row["role"], {})[row["pid"]] = (size - earlier) / (now - then)
        if not rates:
            return ""
        role, by_pid = max(rates.items(), key=lambda item: sum(item[1].values()))
        rate, fastest = format_bytes(60 * sum(by_pid.values())), max(by_pid, key=lambda pid: by_pid[pid])
        if role == "worker":
            return f" Its loader workers grow most, by {rate} a minute (PID {fastest} the fastest)."
        return f" The {role} process (PID {fastest}) grows most, by {rate} a minute."

    def _tensors(self) -> str:
        if not (self._reports and self._reports.trainers):
            return ""
        if time.monotonic() >= self._census_due:
            self._censuses += 1
            self._census_due = time.monotonic() + (CENSUS_S if self._censuses == 1 else LATER_CENSUS_S)
            self._reports.request("tensors")
        pairs = [report.census for report in self._reports.trainers if len(report.census) == 2]
        if not pairs:
            return ""
        before, after = max(pairs, key=lambda pair: pair[1]["tensors"] - pair[0]["tensors"])
        steps, tensors, graphs = (after[name] - before[name] for name in ("step", "tensors", "with_graph"))
        if tensors < max(LEAST_TENSORS_A_STEP * steps, 2):
            return " Tensors are not piling up in the training process."
        said = f" Tensors are piling up: {tensors:,} more in {steps:,} steps"
        if graphs >= tensors / 2:
            return f"{said}, which still hold their graphs. Keep `loss.item()` or `.detach()` instead."
        return f"{said}. Look for a list that keeps outputs or batches."
