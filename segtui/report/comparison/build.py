"""Compares variants: speed, peak memory and quality, each as a ratio to the first with its 95% interval.

`compare` gives a JSON document (docs/reference/results.md lists its fields), and `table.tabulate` its text.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from segtui.config.install import require_complete
from segtui.config.models import TRAINING_WORKLOADS
from segtui.config.registry import get_workload
from segtui.config.workload import Review, Variant, load_named
from segtui.errors import InputError, SegtuiError
from segtui.metrics import ratios as stats
from segtui.record.events.lines import plain
from segtui.record.events.names import LEADING_SCORES, OBJECT_SCORES, score_rank
from segtui.record.schema.documents import ComparedFigure, Comparison, ComparisonRow, Failure, Gate, Quality, Result
from segtui.record.state.run import LIVE
from segtui.record.storage.folder import RunFolder
from segtui.report.comparison.caveats import differences, remarks, speed_units, unlike_units
from segtui.report.comparison.measures import FPS, PEAK_GPU, PEAK_RAM, Measure, quality_measure, speed_measure
from segtui.report.comparison.table import has_moved
from segtui.report.comparison.variants import Arm, arms_of, arms_where
from segtui.report.settings import Condition, differing


def compare_runs(folders: Sequence[RunFolder], where: Sequence[Condition] = (), best: bool = False) -> Comparison:
    """Compare run folders. A sweep brings its variants, and runs that differ in nothing are repeats of one."""
    if not (arms := arms_where(arms_of(folders), where)):
        raise InputError("No run has those settings.")
    return compare(arms, best=best)


def compare(
    arms: Sequence[Arm], fail_if_slower: float | None = None, metric: str | None = None, best: bool = False
) -> Comparison:
    """Arms whose runs have not all ended give a comparison of what there is so far. `metric` stands for quality."""
    speed, quality = speed_measure(arms), quality_measure(arms, metric, best)
    settings = [arm.settings for arm in arms]
    changed = differing(settings)
    base = next((index for index, arm in enumerate(arms) if speed.rates(arm.ok)), None)
    review, withheld = _review(arms, base or 0)
    units = [speed_units(arm.finished) if speed is FPS else [] for arm in arms]
    rows, unpaired = [], []
    for index, arm in enumerate(arms):
        baseline = [] if base is None or index == base else arms[base].ok
        row = _row(arm, baseline, speed, quality)
        row["settings"] = {name: settings[index][name] for name in changed if name in settings[index]}
        row["figures"] = dict(review.figures.get(index, {}))
        if baseline and row["speed"]["value"] is not None:
            reason = withheld.get(index) or ("" if arm.ok else "It failed a check.")
            reason = reason or unlike_units([*units[base or 0], *units[index]])
            if reason:
                row["withheld"] = reason
            else:
                gain = stats.ratio(speed.rates(arm.ok), speed.rates(baseline))
                row.update({"ratio": gain.value, "low": gain.low, "high": gain.high, "verdict": stats.verdict(gain)})
        evaluations = baseline and arm.ok and all("image_counts" in run["results"] for run in (*arm.ok, *baseline))
        pairs = evaluations and quality.name in ("miou", *LEADING_SCORES, *OBJECT_SCORES) and row["quality"]["verdict"]
        if pairs and (reason := _pair(row["quality"], arm.ok, baseline, quality)):
            unpaired.append(f"The masks of {arm.label} are not compared with the baseline's. {reason}")
        rows.append(row)
    seen = list(dict.fromkeys(unit for own in units for unit in own))
    comparison: Comparison = {
        "speed": {"name": speed.name, "higher_is_faster": not speed.is_time, "unit": ", ".join(seen) or None},
        "quality": {
            "name": quality.name,
            "higher_is_better": quality.higher_is_better,
            "best": quality.best,
            "leads": fail_if_slower is None and _quality_leads(arms, rows, quality),
        },
        "baseline": base,
        "rows": rows,
        "notes": [*remarks(arms, rows, base or 0, speed, quality, seen), *review.notes],
        "warnings": [*unpaired, *differences(arms)],
        "recommendation": None if any(arm.status in LIVE for arm in arms) else review.recommendation,
        "gate": None if fail_if_slower is None else _gate(arms, rows, speed, fail_if_slower),
    }
    return plain(comparison)


def _quality_leads(arms: Sequence[Arm], rows: Sequence[ComparisonRow], quality: Measure) -> bool:
    """Trainings are compared for their models, unless it is only their speeds that clearly differ."""
    if not all(arm.spec.is_scraped or arm.spec.workload in TRAINING_WORKLOADS for arm in arms):
        return False
    figures = [row["quality"] for row in rows if row["quality"]["value"] is not None]
    if any(one.get("verdict") in ("better", "worse") for one in figures):
        return True
    if len({one["value"] for one in figures}) < 2 or any(row["verdict"] in ("faster", "slower") for row in rows):
        return False
    return bool(score_rank(quality.name)) or any(map(has_moved, figures))


def _review(arms: Sequence[Arm], base: int) -> tuple[Review, dict[int, str]]:
    """The workload's own additions, and why speed-ups are withheld. It is shown the baseline first."""
    names = {arm.spec.workload for arm in arms}
    if len(names) > 1 or not any(arm.ok for arm in arms):
        return Review(), {}
    order = [base, *(index for index in range(len(arms)) if index != base)]
    try:
        hook = get_workload(names.pop()).review
    except SegtuiError as error:
        return Review(notes=[f"The workload's own review is left out: {error.message}"]), {}
    if hook is None:
        return Review(), {}
    try:
        review = load_named(hook)([Variant(arms[i].label, arms[i].options, arms[i].ok) for i in order])
        figures = {order[position]: figures for position, figures in review.figures.items()}
        withheld = {order[position]: reason for position, reason in review.withheld.items()}
    except Exception as error:  # a plug-in's bug must not lose the sweep, nor pass a speed-up that it would withhold
        return Review(), dict.fromkeys(order, f"The workload's review failed: {type(error).__name__}: {error}")
    if base in withheld:
        withheld = dict.fromkeys(order, f"{arms[base].label}: {withheld[base]}") | withheld
    return replace(review, figures=figures), withheld


def _row(arm: Arm, baseline: Sequence[Result], speed: Measure, quality: Measure) -> ComparisonRow:
    measured = arm.finished
    speeds = [value for value in speed.values(measured) if value > 0]
    cause = next((run["cause"] for run in arm.runs if run["status"] != "ok" and run.get("cause")), None)
    row: ComparisonRow = {
        "label": arm.label,
        "options": arm.options,
        "runs": [run["id"] for run in arm.runs if run["id"]],
        "status": arm.status,
        "cause": Failure(kind=cause["kind"], message=cause["message"], advice=cause["advice"]) if cause else None,
        "processes": len(speeds),
        "planned": max(arm.planned, len(arm.runs)),
        "speed": {"value": None, "low": None, "high": None},
        "ratio": None,
        "low": None,
        "high": None,
        "verdict": None,
        "withheld": None,
        "ram_bytes": _figure(PEAK_RAM, measured, baseline, max),
        "gpu_bytes": _figure(PEAK_GPU, measured, baseline, max),
        "quality": _quality(quality, arm, baseline),
        "figures": {},
    }
    if speeds:
        typical = stats.typical(speeds)
        row["speed"] = {"value": typical.value, "low": typical.low, "high": typical.high}
    return row


def _figure(
    measure: Measure, runs: Sequence[Result], baseline: Sequence[Result], merge: Callable[[list[float]], float]
) -> ComparedFigure:
    ours, theirs = measure.values(runs), measure.values(baseline)
    figure: ComparedFigure = {"value": merge(ours) if ours else None, "ratio": None, "low": None, "high": None}
    if ours and theirs and min(*ours, *theirs) > 0:
        estimate = stats.ratio(ours, theirs)
        figure |= {"ratio": estimate.value, "low": estimate.low, "high": estimate.high}
    return figure


def _quality(measure: Measure, arm: Arm, baseline: Sequence[Result]) -> Quality:
    figure: Quality = {**_figure(measure, arm.finished, baseline, statistics.fmean)}
    if measure.series:
        last, best = (replace(measure, best=best).values(arm.finished) for best in (False, True))
        figure |= {"last": statistics.fmean(last) if last else None, "best": statistics.fmean(best) if best else None}
    ours, theirs = measure.values(arm.ok), measure.values(baseline)
    if not (ours and theirs):
        return {**figure, "verdict": None}
    if figure["ratio"] is not None:
        return {**figure, "verdict": stats.quality_verdict(figure["low"], figure["high"], 1, measure.higher_is_better)}
    gain = stats.difference(ours, theirs)  # a score of zero or below has no ratio
    return {**figure, "verdict": stats.quality_verdict(gain.low, gain.high, 0, measure.higher_is_better)}


def _pair(quality: Quality, runs: Sequence[Result], baseline: Sequence[Result], measure: Measure) -> str:
    """Compares evaluations image by image or case by case, as repeats score alike. Returns why it can't, or ""."""
    quality.update({"low": None, "high": None})
    try:
        require_complete("Pairing evaluations")
        from segtui.report.comparison.pairing import pair  # other comparisons are spared importing SciPy

        paired = pair(runs, baseline, measure.name)
    except SegtuiError as error:
        quality.update({"ratio": None, "verdict": None})
        return error.message
    verdict = stats.quality_verdict(paired["low"], paired["high"], 0, measure.higher_is_better)
    quality.update({"paired": paired, "verdict": verdict})
    return ""


def _gate(arms: Sequence[Arm], rows: Sequence[ComparisonRow], speed: Measure, allowed: float) -> Gate:
    """A variant that can't be judged fails: a gate that passes when nothing was measured guards nothing."""
    limit, baseline = f"{allowed * 100:g}%", speed.rates(arms[0].ok)
    if not baseline:
        return {"allowed": allowed, "passed": False, "message": f"{arms[0].label} has no speed to compare with."}
    failed, doubtful = [], []
    for arm, row in zip(arms[1:], rows[1:], strict=True):
        if row["ratio"] is None:
            failed.append(f"{arm.label} can't be judged: {row['withheld'] or 'it has no speed.'}")
        elif arm.status != "ok":
            failed.append(f"{arm.label} can't be judged: not all its runs ended well ({arm.status}).")
        else:
            longer = f"{arm.label} takes {1 / row['ratio'] - 1:.1%} longer than {arms[0].label}"
            if stats.slower_than_allowed(speed.rates(arm.ok), baseline, allowed):
                failed.append(f"{longer}, and {limit} is allowed.")
            elif 1 / row["ratio"] > 1 + allowed:
                doubtful.append(f"{longer}, but that is within the noise: more repeats would tell.")
    passed = [f"No variant is clearly more than {limit} slower than {arms[0].label}.", *doubtful]
    return {"allowed": allowed, "passed": not failed, "message": " ".join(failed or passed)}
