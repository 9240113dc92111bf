"""Which figures of their results runs are compared by."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from segtui.errors import InputError, did_you_mean
from segtui.record.events.names import higher_is_better, main_score, score_rank, without_split
from segtui.record.schema.documents import Result
from segtui.record.state.result import lookup
from segtui.record.state.score import chosen_metric, is_placeholder
from segtui.report.comparison.variants import Arm
from segtui.units import some_names


@dataclass(frozen=True)
class Measure:
    """One figure of a run's result."""

    name: str
    path: str = ""
    series: bool = False  # the last value of the metric of that name, which may hold dots as a path can't
    higher: bool | None = None  # whether higher is better, if the user said
    best: bool = False  # the best value of that metric, in place of the last

    @property
    def is_time(self) -> bool:
        return any(part.endswith(("_s", "_ms")) and not part.endswith("_per_s") for part in self.name.split("."))

    @property
    def higher_is_better(self) -> bool:
        """Of a figure of quality."""
        return higher_is_better(self.name) if self.higher is None else self.higher

    @property
    def direction_is_guessed(self) -> bool:
        """Whether nothing in a metric's name says which way is better."""
        return (
            self.series and self.higher is None and self.higher_is_better and not score_rank(without_split(self.name))
        )

    def _of(self, run: Result) -> Any:
        if not self.series:
            return lookup(run, self.path)
        score, metric = run.get("score"), run["metrics"].get(self.name, {})
        if self.best and score and (score["name"], score["higher_is_better"]) == (self.name, self.higher_is_better):
            return score["best"]  # which leaves out the running values within a validation
        return metric.get(("max" if self.higher_is_better else "min") if self.best else "last")

    def values(self, runs: Iterable[Result]) -> list[float]:
        # The duration of a resumed run adds up all its tries.
        found = [self._of(run) for run in runs if self.path != "duration_s" or run.get("attempts", 1) == 1]
        found = [value.get("median") if isinstance(value, dict) else value for value in found]
        return [value for value in found if type(value) in (int, float) and math.isfinite(value)]

    def rates(self, runs: Iterable[Result]) -> list[float]:
        """The figure turned so that higher is faster."""
        return [1 / value if self.is_time else value for value in self.values(runs) if value > 0]


FPS = Measure("fps", "metrics.fps.mean")
DURATION = Measure("duration_s", "duration_s")
LAST_LOSS = Measure("last_loss", "metrics.loss.last")
PEAK_RAM = Measure("ram_bytes", "peak.ram_bytes")
PEAK_GPU = Measure("gpu_bytes", "peak.gpu_bytes")


def _declared(declared: Iterable[str | None], runs: Sequence[Result]) -> Measure | None:
    """A figure that every arm's workload names. Of several, the first that the runs with any of them all have."""
    named = [paths.split("|") if paths else [] for paths in declared]
    shared = [path for paths in named[:1] for path in paths if all(path in others for others in named)]
    measures = [Measure(path, f"results.{path}") for path in shared]
    scored = [run for run in runs if any(measure.values([run]) for measure in measures)]
    held = [measure for measure in measures if scored and len(measure.values(scored)) == len(scored)]
    return next(iter(held or measures[-1:]), None)


def speed_measure(arms: Sequence[Arm]) -> Measure:
    """The workload's own figure. Unlike workloads share only FPS, and a silent command has only its duration."""
    runs = [run for arm in arms for run in arm.finished]
    if (declared := _declared((arm.spec.speed for arm in arms), runs)) and (declared.rates(runs) or not runs):
        return declared
    return FPS if len(FPS.rates(runs)) == len(runs) else DURATION


def quality_measure(arms: Sequence[Arm], metric: str | None = None, best: bool = False) -> Measure:
    """A workload's own figure is that of the weights that it kept, so it has no other best."""
    measure = _quality_measure(arms, metric)
    if best and (measure is LAST_LOSS or (measure.path == "results.loss" and arms[0].spec.is_scraped)):
        measure = Measure("loss", series=True)
    return replace(measure, best=best and measure.series)


def _quality_measure(arms: Sequence[Arm], metric: str | None) -> Measure:
    """The metric that was asked for, else a script's validation score, else the workload's figure or the last loss."""
    runs = [run for arm in arms for run in arm.finished]
    logged = [[name for name, summary in run["metrics"].items() if summary] for run in runs]
    stated = dict(chosen_metric(run.get("options", {}).get("metric")) for run in runs)
    asked, higher = chosen_metric(metric)
    if asked is not None:
        measure = _asked_for(asked, runs, logged)
        return replace(measure, higher=stated.get(measure.name) if higher is None else higher)
    if runs and all(arm.spec.is_scraped for arm in arms):
        shared = [name for name in logged[0] if all(name in names for names in logged)]
        ends = [{name: (each.get("min"), each.get("max")) for name, each in run["metrics"].items()} for run in runs]
        real = [name for name in shared if not all(is_placeholder(name, *each[name]) for each in ends)]
        if name := next((name for name in stated if name in shared), None) or main_score(real):
            return Measure(name, series=True, higher=stated.get(name))
    return _declared((arm.spec.quality for arm in arms), runs) or LAST_LOSS


def _asked_for(metric: str, runs: Sequence[Result], logged: Sequence[Sequence[str]]) -> Measure:
    measures = {name: Measure(name, series=True) for names in logged for name in names}
    reported = (Measure(name, f"results.{name}") for run in runs for name in run["results"])
    measures |= {measure.name: measure for measure in reported if measure.values(runs)}
    if found := measures.get(metric) or {name.lower(): one for name, one in measures.items()}.get(metric.lower()):
        return found
    advice = did_you_mean(metric, measures) or (f"They have: {some_names(list(measures))}." if measures else "")
    raise InputError(f'--metric: no finished run has a figure "{metric}".', advice)
