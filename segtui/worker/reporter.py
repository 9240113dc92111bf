"""How a workload tells the run what it is doing. No method waits for the disk or a CUDA device."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from segtui.record.log.meter import Meter


class Reporter:
    def __init__(self, meter: Meter, run: Path) -> None:
        self._meter = meter
        self._run = run
        self._done = 0.0

    def phase(self, name: str, total: float | None = None, unit: str = "", done: float = 0) -> None:
        """Begin a stage, and the FPS clock with it. With `total` it has a progress bar and a time left."""
        self._meter.settle()
        self._done = done
        self._meter.phase(name, total=total, unit=unit, done=None if total is None else done)
        print(f"-- {name}", flush=True)

    def step(
        self, *, items: float | None = None, seconds: float | None = None, advance: float = 1, **metrics: Any
    ) -> None:
        """One unit of the phase is done.

        FPS is `items` over `seconds`, or over the time since the last step with items. Metrics are numbers or
        one-element tensors, which may stay on their device.
        """
        self._done += advance
        self._meter.progress(done=self._done)
        if items is not None:
            self._meter.count(items, seconds)
        self._meter.add(metrics)

    def progress(self, done: float, total: float | None = None, eta_s: float | None = None) -> None:
        """Set the bar outright. `eta_s` replaces the time left that would be worked out from the recent pace."""
        self._done = done
        given = {"done": done, "total": total, "eta_s": eta_s}
        self._meter.progress(**{key: value for key, value in given.items() if value is not None})

    def position(self, step: int, epoch: float) -> None:
        """The training step and the epochs done, for the metrics that follow. Charts can then be drawn against them."""
        self._meter.training.set_step(step)
        self._meter.training.set_epoch(epoch)

    def log(self, **metrics: Any) -> None:
        """Metrics without progress. A name that ends in `_bytes`, `_s` or `_ms` is shown in that unit."""
        self._meter.add(metrics)

    def check(self, name: str, passed: bool, message: str) -> None:
        """A failed check fails the run, once the workload has returned."""
        self._meter.writer.emit("check", name=name, passed=bool(passed), message=message)

    def skip(self, name: str, reason: str) -> None:
        """A check that cannot be made here. It does not fail the run."""
        self._meter.writer.emit("check", name=name, passed=True, message=reason, skipped=True)

    def warn(self, key: str, message: str) -> None:
        """Show a warning. A later one with the same key replaces it, and an empty one withdraws it."""
        self.info(warning={"key": key, "message": message})

    def results(self, **results: Any) -> None:
        """Results known so far, which stay if the run is stopped or dies."""
        self.info(results=results)

    def artifact(self, path: Path) -> None:
        self.info(artifact=self._relative(path))

    def preview(self, path: Path, caption: str = "") -> None:
        """A PNG or JPEG overlay, already written under the run's artifacts, for the dashboard and reports."""
        self.info(preview={"path": self._relative(path), "caption": caption})

    def info(self, **facts: Any) -> None:
        """Facts for `state.info`, such as what a judge needs."""
        self._meter.writer.emit("info", **facts)

    def _relative(self, path: Path) -> str:
        """Paths inside the run stay right when its folder is moved."""
        return str(path.relative_to(self._run) if path.is_relative_to(self._run) else path)
