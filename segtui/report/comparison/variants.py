"""Which runs are repeats of one variant, and what to call each variant."""

from __future__ import annotations

import itertools
import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from segtui.config.resolve import combinations
from segtui.errors import InputError, did_you_mean
from segtui.record.schema.documents import Result, Status, kind_of
from segtui.record.state.code import fingerprint
from segtui.record.state.result import load_result
from segtui.record.state.run import LIVE
from segtui.record.storage.files import read_json
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.record.storage.spec import Spec
from segtui.report.settings import Condition, differing, searchable, settings_of, tail_of, text_of

LONGEST_VALUE = 32
MOST_NAMED_OPTIONS = 3


@dataclass(frozen=True)
class Arm:
    """A variant with all its runs, however they ended. `options` holds only what sets it apart."""

    label: str
    options: dict[str, Any]
    spec: Spec
    runs: list[Result]
    planned: int = 0
    pooled: bool = False  # separate runs, taken as repeats because they differ in nothing
    edited: bool = False  # part of a variant whose code changed between its repeats

    @property
    def ok(self) -> list[Result]:
        """Empty if any run failed a check, since those that passed, as under a time budget, are a biased sample."""
        return [] if any(map(failed_a_check, self.runs)) else [run for run in self.runs if run["status"] == "ok"]

    @property
    def finished(self) -> list[Result]:
        """Runs that did all their work, whether or not they then passed their checks."""
        return [run for run in self.runs if run["status"] == "ok" or failed_a_check(run)]

    @property
    def settings(self) -> dict[str, Any]:
        """Those of its script that its repeats share, and so not a seed."""
        each = [own for run in self.runs if (own := _settings(run))]
        return {
            name: value for own in each[:1] for name, value in own.items() if all(o.get(name) == value for o in each)
        }

    @property
    def status(self) -> Status:
        statuses = [run["status"] for run in self.runs]
        if any(status in LIVE for status in statuses):
            return "running"
        return next((status for status in statuses if status != "ok"), "ok" if statuses else "queued")


def _settings(run: Result) -> Mapping[str, Any]:
    return settings_of(run.get("workload", ""), run.get("results", {}))


def failed_a_check(run: Result) -> bool:
    return run["status"] == "failed" and kind_of(run.get("cause")) == "check"


def setting_text(name: str, value: Any) -> str:
    """An option's value, unrounded and as it is typed after `--set`."""
    if name == "command" and isinstance(value, list):
        return shlex.join(map(str, value))
    return text_of(value)


def label_of(options: Mapping[str, Any]) -> str:
    """`lr=0.0001 compile=true`."""
    return " ".join(f"{key}={tail_of(setting_text(key, value), LONGEST_VALUE)}" for key, value in options.items())


def slot_file(sweep: RunFolder, variant: int, repeat: int) -> Path:
    """A sweep's copy of the result of one of its runs, so that the sweep's folder can be compared on its own."""
    return sweep.path / "variants" / f"{variant}.{repeat}.json"


def variant_folder(sweep: RunFolder, run_id: str) -> RunFolder | None:
    """One of a sweep's runs: beside it or, if the sweep has been moved and then resumed, among our own."""
    places = (RunFolder(root / Path(run_id).name) for root in (sweep.path.parent, runs_folder()))
    return next((run for run in places if run.spec_file.is_file()), None)


def _slot_result(sweep: RunFolder, variant: int, repeat: int) -> Result | None:
    """The result of one run of a sweep: from the run if it is still there, else the copy. None if it never began."""
    copy = read_json(slot_file(sweep, variant, repeat))
    if not copy or not isinstance(copy.get("id"), str) or "status" not in copy:
        return None
    if run := variant_folder(sweep, copy["id"]):
        return load_result(run)
    return cast(Result, {**copy, "status": "lost"} if copy["status"] in LIVE else copy)


def slot_results(sweep: RunFolder, spec: Spec) -> dict[tuple[int, int], Result | None]:
    """Of every run of a sweep, by variant and repeat."""
    slots = itertools.product(range(len(combinations(spec.sweep))), range(spec.repeats))
    return {slot: _slot_result(sweep, *slot) for slot in slots}


def sweep_arms(spec: Spec, results: Mapping[tuple[int, int], Result | None]) -> list[Arm]:
    """A sweep's variants, given the results so far by variant and repeat."""
    variants = combinations(spec.sweep)
    labels = _distinct([label_of(changes) or spec.name or spec.workload for changes in variants])
    return [
        Arm(label, changes, spec, [run for n in range(spec.repeats) if (run := results.get((index, n)))], spec.repeats)
        for index, (label, changes) in enumerate(zip(labels, variants, strict=True))
    ]


def split_by_code(arms: Sequence[Arm]) -> list[Arm]:
    """A variant whose code was edited between its repeats becomes one variant for each version of the code."""
    split = []
    for arm in arms:
        versions = list(dict.fromkeys(fingerprint(run.get("code")) for run in arm.finished))
        if len(versions) < 2:
            split.append(arm)
            continue
        groups: dict[str, list[Result]] = {version: [] for version in versions}
        for run in arm.runs:
            groups.get(fingerprint(run.get("code")), groups[versions[-1]]).append(run)
        split += [
            replace(arm, label=f"{arm.label} ({version or 'unknown code'})", runs=runs, planned=0, edited=True)
            for version, runs in groups.items()
        ]
    return split


def arms_of(folders: Sequence[RunFolder], *, separate: bool = False) -> list[Arm]:
    """The variants among these runs and sweeps, in the order given. A run named twice counts once."""
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    arms: list[Arm] = []
    sources: list[str] = []
    singles: dict[str, int] = {}
    specs = [folder.spec() for folder in folders]
    results = [None if spec.is_sweep else load_result(folder) for folder, spec in zip(folders, specs, strict=True)]
    # When all are alike, what differs is something we can't see, such as the data: that is the thing to compare.
    separate = separate or (None not in results and len({_identity(result) for result in results if result}) == 1)
    for folder, spec, result in zip(folders, specs, results, strict=True):
        if result is None:
            added = split_by_code(sweep_arms(spec, slot_results(folder, spec)))
        elif (known := singles.setdefault(_identity(result), len(arms))) < len(arms) and not separate:
            arms[known] = replace(arms[known], runs=[*arms[known].runs, result], pooled=True)
            continue
        else:
            added = [Arm("", {}, spec, [result])]
        arms += added
        sources += [folder.id] * len(added)
    return arms if len(folders) == 1 and specs[0].is_sweep else _labelled(arms, sources)


def arms_where(arms: Sequence[Arm], conditions: Sequence[Condition]) -> list[Arm]:
    """Those that meet every condition. One that names no setting or option of any of them is refused."""
    facts = [{**arm.spec.options, **searchable(arm.runs[0] if arm.runs else {}), **arm.options} for arm in arms]
    for condition in conditions:
        if not any(map(condition.values_in, facts)):
            known = dict.fromkeys(name for each in facts for name in each)
            raise InputError(
                f'None of these runs has a setting "{condition.name}".', did_you_mean(condition.name, known)
            )
    return [arm for arm, each in zip(arms, facts, strict=True) if all(one.holds(each) for one in conditions)]


def _identity(run: Result) -> str:
    keys = ("name", "workload", "device", "options", "hardware", "versions", "ranks")
    return json.dumps([*map(run.get, keys), fingerprint(run.get("code")), _settings(run)], sort_keys=True)


def _labelled(arms: Sequence[Arm], sources: Sequence[str]) -> list[Arm]:
    """Name each by the options in which they differ, and by its name, code or id where that is not enough."""
    settings = []
    for arm in arms:
        device = next((run.get("device") for run in arm.finished or arm.runs), None) or arm.options.get(
            "device", arm.spec.device
        )
        settings.append({**arm.spec.options, **arm.options, "device": device})
    shared = [key for key in settings[0] if all(key in other for other in settings)]
    changed = [key for key in shared if any(other[key] != settings[0][key] for other in settings)]
    options = [{key: setting[key] for key in changed} for setting in settings]
    named, own = options, [arm.settings for arm in arms]
    if all(own) and 0 < len(keys := differing(own)) <= MOST_NAMED_OPTIONS:  # these say it better than a command line
        named = [
            {key: value for key, value in each.items() if key != "command"} | {key: its.get(key) for key in keys}
            for each, its in zip(options, own, strict=True)
        ]
    names = [arm.spec.name or arm.spec.workload for arm in arms]
    labels = [
        label_of(its if len(its) <= MOST_NAMED_OPTIONS else arm.options) for its, arm in zip(named, arms, strict=True)
    ]
    if len(set(names)) == len(arms) > 1 and set(changed) <= {"command"}:  # settings have columns of their own
        labels = names
    elif len(set(names)) > 1:
        labels = [f"{name} {label}".strip() for name, label in zip(names, labels, strict=True)]
    versions = [fingerprint(arm.finished[0].get("code")) if arm.finished else "" for arm in arms]
    if len(set(versions)) > 1:
        counts = Counter(labels)
        labels = [
            f"{label} {version}".strip() if counts[label] > 1 else label
            for label, version in zip(labels, versions, strict=True)
        ]
    counts = Counter(labels)
    labels = [
        label if label and counts[label] == 1 else f"{source} {label}".strip()
        for label, source in zip(labels, sources, strict=True)
    ]
    return [
        replace(arm, label=label, options=its) for arm, label, its in zip(arms, _distinct(labels), options, strict=True)
    ]


def _distinct(labels: Sequence[str]) -> list[str]:
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} #{index + 1}" for index, label in enumerate(labels)]
