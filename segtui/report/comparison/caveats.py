"""What a reader should know before trusting a comparison."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from segtui.record.schema.documents import ComparisonRow, Result
from segtui.record.state.code import revision
from segtui.record.state.run import LIVE
from segtui.report.comparison.measures import DURATION, Measure
from segtui.report.comparison.variants import Arm
from segtui.units import format_value, some_names

MANY_RATIOS = 5
# Two cards of one model are the same hardware, and so are two CI machines that differ only in name.
INCIDENTAL = ("gpu_uuid", "host")
_COUNTS = {"loss lines/s": "lines", **dict.fromkeys(("it/s", "step/s", "steps/s", "batch/s"), "steps")}
# What should be alike in all runs, under the words that warn of a difference.
_CONDITIONS: dict[str, Callable[[Result], Mapping[str, Any]]] = {
    "Hardware differs": lambda run: run.get("hardware") or {},
    "Versions differ": lambda run: run.get("versions") or {},
    "Code differs": lambda run: {"the revision": revision(run.get("code")) or None},
    "They were measured in different ways": lambda run: {
        "RAM": run.get("ram_kind"),
        "GPU memory": run.get("gpu_scope"),
    },
}


def differences(arms: Sequence[Arm]) -> Iterator[str]:
    """Warnings that a ratio may measure the machine or the software, and not the options."""
    runs = [(arm.label, run) for arm in arms for run in arm.finished]
    if len(workloads := dict.fromkeys(arm.spec.workload for arm in arms)) > 1:
        yield f"These are different workloads ({', '.join(workloads)}), so the ratios compare different work."
    if any(arm.edited for arm in arms):
        yield "The code changed between repeats, so the runs of each version are compared apart."
    for title, facts in _CONDITIONS.items():
        if changes := list(_changes([(label, facts(run)) for label, run in runs])):
            yield f"{title}: {'; '.join(changes)}."
    if overlapping := _overlapping([run for _, run in runs]):
        yield f"{' and '.join(overlapping)} ran on one machine at the same time, and may have slowed each other."


def _changes(tables: Sequence[tuple[str, Mapping[str, Any]]]) -> Iterator[str]:
    """A fact that only some runs have, such as a GPU in a sweep of devices, is no difference."""
    for key in dict.fromkeys(key for _, table in tables for key in table if key not in INCIDENTAL):
        holders: dict[str, str] = {}
        for label, table in tables:
            if table.get(key) is not None:
                holders.setdefault(format_value(key, table[key]), label)
        if len(holders) > 1:
            yield f"{key} is " + " but ".join(f"{value} ({label})" for value, label in holders.items())


def _overlapping(runs: Sequence[Result]) -> tuple[str, str] | None:
    spans = sorted(
        (str((run.get("hardware") or {}).get("host")), started, started + duration_s, run["id"])
        for run in runs
        if (started := run.get("started")) and (duration_s := run.get("duration_s")) and run.get("attempts") == 1
    )
    for (host, _, end, earlier), (other_host, start, _, later) in zip(spans, spans[1:], strict=False):  # noqa: RUF007
        if host == other_host and start < end and earlier != later:
            return earlier, later
    return None


def speed_units(runs: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(run.get("fps_unit") or "items/s" for run in runs))


def unlike_units(units: Sequence[str]) -> str:
    """Why these speeds have no ratio, if some count steps, some printed lines and some samples."""
    if len({_COUNTS.get(unit, "items") for unit in units}) < 2:
        return ""
    named = " and ".join(dict.fromkeys(units))
    return f"The speeds count different things ({named}). `segtui.log(items=...)` gives each run the same unit."


def remarks(
    arms: Sequence[Arm], rows: Sequence[ComparisonRow], base: int, speed: Measure, quality: Measure, units: list[str]
) -> Iterator[str]:
    """`base` is the index of the baseline, and `units` are those of all the speeds."""
    if lone := [row["label"] for row in rows if row["processes"] == 1]:
        named = f"{some_names(lone)} {'has' if len(lone) == 1 else 'have'}"
        who = "Each variant has" if len(lone) == len(rows) > 1 else named
        yield (
            f"{who} only one process. Steps within a process are not independent, so it takes repeated processes "
            "to tell a difference from noise: use --repeats 3 or more."
        )
    if base and arms[0].status not in LIVE:
        why = "failed a check" if arms[0].finished and not arms[0].ok else "has no good run"
        yield f"{arms[0].label} {why}, so the ratios are to {arms[base].label}."
    if pooled := [arm.label for arm in arms if arm.pooled]:
        yield f"Runs alike in name, options and machine count as repeats ({some_names(pooled)}); --separate parts them."
    if (ratios := sum(row["low"] is not None for row in rows)) >= MANY_RATIOS:
        yield f"Each of these {ratios} verdicts can be a 1-in-20 fluke: repeat a narrow win before relying on it."
    if speed is DURATION:
        yield "Not every run reported a speed, so whole durations are compared, start-up included."
    if random := [arm.label for arm in arms if any(run["results"].get("weights") == "random" for run in arm.finished)]:
        where = "" if len(random) == len(arms) else f" in {some_names(random)}"
        yield f"Weights are random{where}: quality figures say nothing about the real model."
    if units and all(unit in _COUNTS for unit in units):
        yield f"Speed is in {units[0]}, so a larger batch reads as slower. `segtui.log(items=...)` counts samples."
    if several := [arm.label for arm in arms if any(run.get("trainings") for run in arm.finished)]:
        yield f"Of several trainings in one command, only the last is compared ({some_names(several)})."
    if quality.direction_is_guessed:
        yield f"A higher {quality.name} is taken to be better. If it is not, use --metric {quality.name}:lower."
    if partial := [arm.label for arm in arms if 0 < len(quality.values(arm.finished)) < len(arm.finished)]:
        yield f"Some runs of {some_names(partial)} ended with no finite {quality.name}, which leaves them out of it."
