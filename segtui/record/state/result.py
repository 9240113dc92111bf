"""A run's result: the document that `--json` prints and `result.json` caches."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, cast

from segtui.errors import InputError, did_you_mean
from segtui.record.events.lines import plain
from segtui.record.schema.documents import Result, ResultCause, ResultCheck, ResultProgress
from segtui.record.state.attempt import SAMPLED, Check
from segtui.record.state.code import code_of
from segtui.record.state.reader import read_run
from segtui.record.state.run import RunState
from segtui.record.state.score import chosen_metric, earlier_scores, score_of
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.folder import RunFolder, list_runs
from segtui.record.storage.spec import Spec, states_results

SCHEMA = 1


def build_result(state: RunState) -> Result:
    spec, cause = state.spec, state.cause
    metrics = {
        name: held.summary() for name in state.series_names if name not in SAMPLED and (held := state.series(name))
    }
    if "fps" in metrics and state.mean_fps is not None:
        metrics["fps"]["mean"] = state.mean_fps
    peak, score = state.peak, score_of(state)
    result: Result = {
        "schema": SCHEMA,
        "id": state.id,
        "dir": str(state.folder.path),
        "name": spec.name or spec.workload,
        "workload": spec.workload,
        "device": state.device,
        "status": state.status,
        "supervised": state.supervised,
        "stall": state.stall,
        "cause": cast(ResultCause, asdict(cause)) if cause else None,
        "exit_code": state.exit_code,
        "created": spec.created,
        "started": state.started,
        "duration_s": state.duration_s,
        "progress": cast(ResultProgress, asdict(state.progress)),
        "peak": peak,
        "ram_kind": state.sample.get("ram_kind"),
        "fps_unit": state.info.get("fps_unit"),
        "gpu_scope": None if peak["gpu_bytes"] is None else state.gpu_memory[1],
        "metrics": {"loss": {}, "fps": {}, **metrics},
        "results": state.results,
        "headline": headline_of(spec, state.results),
        "score": score,
        "checks": [_check(check) for check in state.checks],
        "warnings": state.warnings,
        "artifacts": [str(path) for path in state.artifacts],
        "options": spec.options,
        "hardware": state.info.get("hardware", {}),
        "versions": state.info.get("versions", {}),
        "code": code_of(state.info.get("code", {}), state.folder.path),
        "parent": spec.parent,
        "ranks": spec.ranks,
        "attempts": len(state.attempts),
        "lost_events": state.lost_events,
    }
    if earlier := earlier_scores(state, score):
        result["trainings"] = [*earlier, score]
    if score and not states_results(spec.workload):
        result["headline"] = {score["name"]: score["last"], **result["headline"]}
    metric, _ = chosen_metric(spec.options.get("metric") if spec.is_scraped else None)
    if metric and metric not in metrics and not (state.live or spec.is_sweep):
        warning = f'It never reported the metric "{metric}". {did_you_mean(metric, metrics)}'
        result["warnings"] = [*result["warnings"], warning.strip()]
    if spec.is_sweep:
        result |= {"variants": state.info.get("variants", []), "comparison": state.info.get("comparison")}
    return plain(result)


def _check(check: Check) -> ResultCheck:
    stated: ResultCheck = {"name": check.name, "passed": check.passed, "message": check.message}
    return {**stated, "skipped": True} if check.skipped else stated


def lookup(table: Any, path: str) -> Any:
    """The value at a dotted path such as `step_s.median`, or None."""
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def headline_of(spec: Spec, results: Mapping[str, Any]) -> dict[str, Any]:
    """The results that the workload shows first. Of paths that `|` joins, the first that the run has is taken."""
    found = ([path for path in paths.split("|") if lookup(results, path) is not None] for paths in spec.headline)
    return {paths[0]: lookup(results, paths[0]) for paths in found if paths}


def cache_result(folder: RunFolder) -> None:
    """For a supervisor that has recorded its end. Only the last rank to finish finds the run over."""
    state = read_run(folder)
    if all(rank.attempt.outcome for rank in state.ranks) and not state.live:
        with contextlib.suppress(OSError):
            write_json(folder.result_file, build_result(state))


def load_result(folder: RunFolder) -> Result:
    """From the cache, unless the run is live, has been resumed or has moved."""
    cached = read_json(folder.result_file) or {}
    expected = {"schema": SCHEMA, "dir": str(folder.path), "attempts": len(folder.attempts())}
    if all(cached.get(key) == value for key, value in expected.items()) and "code" in cached:
        return cast(Result, cached)
    return build_result(read_run(folder))


def list_results() -> tuple[list[Result], list[InputError]]:
    """Every run that opens, newest first, and why the others don't."""
    results, errors = [], []
    for folder in list_runs():
        try:
            results.append(load_result(folder))
        except InputError as error:
            errors.append(error)
    return sorted(results, key=lambda result: -result["created"]), errors
