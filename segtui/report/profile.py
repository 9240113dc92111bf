"""A script's profile and a run's stacks in words, for the summary, the dashboard and exports."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

from segtui.inject.frames import OWN, owner
from segtui.record.schema.documents import Stall
from segtui.record.schema.profile import HotLine, ProcessStack, Profile, line_name
from segtui.record.storage.output import clean
from segtui.record.storage.spec import PROFILED
from segtui.report.tables import Table
from segtui.units import format_duration, format_number

PARTS = {
    "data": "data wait",
    "forward": "forward",
    "backward": "backward",
    "optimizer": "optimiser",
    "rest": "rest",
}
SUMMARY_LINES = 3


def profile_of(workload: str, results: Mapping[str, Any]) -> Profile | None:
    """Another workload may have a result of its own by that name."""
    return results.get("profile") if workload in PROFILED else None


def step_parts(profile: Profile) -> list[tuple[str, float | None, float | None]]:
    """Each part of a step: its name, its seconds and its share."""
    step_s, parts = profile["step_s"], profile["parts_s"]
    return [
        (label, parts[name], None if (seconds := parts[name]) is None else seconds / step_s)
        for name, label in PARTS.items()
        if step_s and name in parts
    ]


def percent(share: float | None) -> str:
    return "n/a" if share is None else "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def step_line(profile: Profile) -> str:
    said = f"{profile['steps']:,} {profile['counted']}"
    if profile["step_s"]:
        said += f", {format_duration(profile['step_s'])} each"
    if profile["samples_per_s"]:
        said += f", {format_number(profile['samples_per_s'])} samples/s"
    return said + (f", {profile['epoch_steps']:,} to an epoch" if profile["epoch_steps"] else "")


def loop_facts(profile: Profile) -> list[tuple[str, str]]:
    """Those that are known."""
    loader, outside = profile["loader"] or {}, profile["outside_s"]
    shown = ("batch_size", "num_workers", *("prefetch_factor", "persistent_workers") * bool(loader.get("num_workers")))
    settings = [f"{name}={loader[name]}" for name in (*shown, "pin_memory") if loader.get(name) is not None]
    times = {"start-up": profile["startup_s"], "validation": outside.get("validation")}
    times["between epochs"] = outside.get("between_epochs")
    facts = {
        "device": profile["device"],
        "loader": ", ".join(settings),
        "data wait": "estimated from stack samples" * (profile["data_wait_source"] == "sampled"),
        "learning rate": None if profile["lr"] is None else f"{profile['lr']:.3g}",
        **{name: format_duration(seconds) for name, seconds in times.items() if seconds and seconds >= 0.1},
    }
    return [(name, text) for name, text in facts.items() if text]


def hot_line_name(line: HotLine) -> str:
    return line_name(line) + " (loader workers)" * line["in_worker"]


def profile_rows(profile: Profile, stalled: bool = False) -> list[tuple[str, str]]:
    parts = ", ".join(f"{label} {percent(share)}" for label, _, share in step_parts(profile))
    lines = [
        f"{percent(line['share']):>4}  {hot_line_name(line)}: {line['code']}".removesuffix(": ")
        for line in profile["hot_lines"][:SUMMARY_LINES]
    ]
    if stalled:  # the speed and the verdict describe a loop that has stopped
        return [("steps", f"{profile['steps']:,} {profile['counted']} before it stalled")]
    rows = [
        ("steps", step_line(profile)),
        ("a step", parts + " (the wait is estimated from stack samples)" * (profile["data_wait_source"] == "sampled")),
        ("verdict", f"{profile['verdict'] or 'none yet'}: {profile['reason']}"),
        ("hot lines", "\n".join(lines)),
        ("try", "\n".join(profile["advice"])),
    ]
    return [(name, text) for name, text in rows if text]


def traced_tables(profile: Profile, most: int | None = None) -> dict[str, Table]:
    """By title: the layers and operators that cost most, once they have been asked for."""
    layers = [
        [each["name"], percent(each["share"]), format_duration(each["forward_s"]), format_duration(each["backward_s"])]
        for each in profile.get("layers", [])[:most]
    ]
    operators = [
        [each["name"], percent(each["share"]), format_duration(each["step_s"]), f"{round(each['calls'], 1):,g}"]
        for each in (profile.get("operators") or [])[:most]
    ]
    tables = {
        "Costliest layers": Table(["layer", "share", "forward", "backward"], layers, []),
        "Costliest operators": Table(["operator", "share", "a step", "calls"], operators, []),
    }
    return {title: table for title, table in tables.items() if table.rows}


def stall_words(stall: Stall) -> str:
    return f"stalled at {line_name(at)} ({at['role']})" if (at := stall["at"]) else "stalled"


def _process_lines(process: ProcessStack, everything: bool) -> Iterator[tuple[str, str]]:
    if process["problem"]:
        yield "note", f"  {process['problem']}"
    for thread in process["threads"][: None if everything else 1]:
        if everything:
            yield "note", f"  {thread['name']}"
        for index, frame in enumerate(thread["frames"]):
            if (own := owner(frame["file"]) == OWN or frame == process["at"]) or everything or not index:
                yield "own" if own else "note", f"    {frame['file']}:{frame['line']} in {frame['function']}"
            if own and frame["code"]:
                yield "code", f"      {frame['code']}"


def stack_lines(stacks: Mapping[str, Any], everything: bool = False) -> list[tuple[str, str]]:
    """Lines of text, each with its kind: heading, own, code or note. Processes at the same place share one entry.

    Unless `everything` is wanted, a stack is its innermost frame and those of the user's own code.
    """
    groups: dict[tuple[tuple[str, str], ...], list[ProcessStack]] = {}
    for process in stacks["processes"]:
        groups.setdefault(tuple(_process_lines(process, everything)), []).append(process)
    lines = []
    if not stacks["live"]:
        taken = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(stacks["t"]))
        lines += [("note", f"The run has ended. These stacks were recorded at {taken}."), ("note", "")]
    for body, processes in groups.items():
        names = ", ".join(f"{process['role']} (PID {process['pid']})" for process in processes)
        lines += [("heading", names + ": waiting" * processes[0]["waiting"]), *body, ("note", "")]
    if not groups:
        lines += [("note", "The run has no Python process."), ("note", "")]
    lines += [("note", f"Rank {rank} did not answer.") for rank in stacks["silent_ranks"]]
    return [(kind, clean(text).replace("\n", " ")) for kind, text in lines[: None if stacks["silent_ranks"] else -1]]
