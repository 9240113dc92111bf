"""What a supervisor does on each tick while its job runs: it samples, reads the job's metrics, and warns."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from segtui.record.events import steady_time
from segtui.record.events.writer import EventWriter
from segtui.record.state.reader import AttemptReader
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.record.storage.spec import Spec
from segtui.supervise.evidence import EvidenceCollector
from segtui.supervise.hook_listener import HookListener
from segtui.supervise.inspector import Inspector
from segtui.supervise.masks.listener import MaskListener
from segtui.supervise.output_metrics import OutputListener
from segtui.supervise.process import Job
from segtui.supervise.sampler import Sampler
from segtui.supervise.scrape.patterns import Patterns
from segtui.supervise.step_count import StepCount
from segtui.supervise.watchdog import Watchdog

if TYPE_CHECKING:
    from segtui.supervise.tensorboard.listener import TensorBoardListener

LISTEN_S = 0.45  # just under the supervisor's usual tick
WARNINGS_S = 2.0
SUMMARY_S = 30.0
SAME_WARNING_S = 10.0
TRACEBACK_S = 600.0
UNLOADING_S = 10.0


def _steps_before(folder: RunFolder, attempt: Attempt) -> int:
    """A resumed command counts on from the steps that it had taken."""
    for earlier in reversed(folder.attempts()):
        if earlier.rank == attempt.rank and earlier.number < attempt.number:
            (reader := AttemptReader(earlier)).poll()
            if steps := reader.state.training.step:
                return steps
    return 0


class Monitor:
    def __init__(
        self, folder: RunFolder, spec: Spec, job: Job, reader: AttemptReader, writer: EventWriter, watchdog: Watchdog
    ) -> None:
        self._job, self._reader, self._writer, self._watchdog = job, reader, writer, watchdog
        self.sampler = Sampler(job.tree, spec.limits.get("ram_bytes"), spec.sample_s)
        self.evidence = EvidenceCollector(self.sampler.cgroup, Path(spec.options.get("cwd") or spec.cwd), writer)
        self.hooks = self._steps = None
        if spec.is_hooked:
            stated = Patterns(spec.options.get("patterns", [])).names
            self._steps = StepCount(writer, _steps_before(folder, reader.attempt), stated)
            self.hooks = HookListener(reader.attempt.hooks, folder, writer, self._steps)
        masks = MaskListener(folder, reader.attempt, writer, self._steps) if spec.keeps_masks else None
        self._listeners = [listener for listener in (self.hooks, self._scraper(spec, masks), masks) if listener]
        reports = self.hooks.reports if self.hooks else None
        self._inspector = Inspector(folder, reader.attempt, job.tree, reports, writer)
        self._signs_of_life = (0.0, 0.0)
        self._last_sign = 0.0
        self._due: dict[str, float] = {}

    def _scraper(self, spec: Spec, masks: MaskListener | None) -> OutputListener | TensorBoardListener | None:
        options, job = spec.options, self._job
        if spec.is_scraped and options.get("tensorboard"):
            from segtui.supervise.tensorboard.listener import TensorBoardListener

            return TensorBoardListener(Path(options["tensorboard"]), self._writer, self._trainings, masks)
        if spec.is_scraped and job.output and options.get("parse_output", True):
            return OutputListener(
                job.output,
                options.get("patterns", []),
                self._writer,
                from_end=spec.only_watches,
                stamps=job.stamps,
                trainings=self._trainings,
            )
        return None

    def _trainings(self) -> list[float]:
        """The job itself records when each begins, before it can print anything of that one."""
        if self.hooks:
            self._reader.poll()
        return self._reader.state.training.starts

    def _every(self, name: str, seconds: float) -> bool:
        """Whether this long has passed since the last time that it said so for this name."""
        if (now := time.monotonic()) < self._due.get(name, 0):
            return False
        self._due[name] = now + seconds
        return True

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """A fault in here is counted, and must not cost the job its supervisor."""
        try:
            yield
        except Exception:
            self._writer.dropped += 1
            if self._every("traceback", TRACEBACK_S):
                with contextlib.suppress(OSError):
                    traceback.print_exc()

    def tick(self) -> None:
        with self._guarded():
            # A worker that has reported its end only unloads its libraries, which pages in 200 MB of torch's.
            state = self._reader.state
            unloading = state.reported and state.sample and steady_time.now() - state.updated < UNLOADING_S
            if not unloading and (sample := self.sampler.sample(state.info)):
                self._writer.emit("sample", **sample)
            if self._every("listen", LISTEN_S):
                self.evidence.poll(time.monotonic())
                self.listen()
                self._inspector.answer()
            self._writer.flush()
            self._reader.poll()
            if self._every("warnings", WARNINGS_S):
                self._raise_warnings()
            if self._every("summary", SUMMARY_S):
                self._reader.save_summary()

    def listen(self, final: bool = False) -> None:
        if self.hooks:
            self.hooks.stalled = "stall" in self._reader.state.warnings
        for listener in self._listeners:
            with self._guarded():  # one that fails must not keep the rest of the tick from checking limits
                listener.poll(final)
        if self._steps:
            with self._guarded():
                if final:
                    self._writer.flush()
                    self._reader.poll()
                self._steps.place_best_scores(self._reader.state.training)

    def _raise_warnings(self) -> None:
        state, now, printed = self._reader.state, steady_time.now(), 0.0
        with contextlib.suppress(OSError):
            printed = self._job.output.stat().st_mtime if self._job.output else 0.0
        # Both are dated by clocks that can be set, so only their change counts.
        if (signs := (printed, self.hooks.began if self.hooks else 0.0)) != self._signs_of_life:
            self._signs_of_life, self._last_sign = signs, now
        warnings = self._watchdog.warnings(state, now, self._last_sign) | self.sampler.warnings()
        for key, message in self._inspector.explain(warnings, state).items():
            if message != state.warnings.get(key, "") and (not message or self._every(key, SAME_WARNING_S)):
                self._writer.warn(key, message)
