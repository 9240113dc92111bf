"""The text of a script's Profile page, and of its stacks."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

from segtui.record.schema.profile import Profile
from segtui.report.profile import (
    hot_line_name,
    loop_facts,
    percent,
    profile_of,
    stack_lines,
    step_line,
    step_parts,
    traced_tables,
)
from segtui.tui.content.banner import warning_lines
from segtui.tui.state.snapshot import RunSnapshot
from segtui.tui.text.grid import Column, lay_out
from segtui.tui.text.styled import (
    Line,
    bar,
    beside,
    fit,
    flowed,
    gap,
    hanging,
    ink,
    joined,
    pairs,
    sections,
    width_of,
    wrap,
)
from segtui.tui.text.styles import ACCENT, BOLD, GOOD, MUTED, PLAIN, TRACES, WARN
from segtui.units import format_duration

TWO_COLUMNS, BETWEEN = 110, 6
PART_STYLES = (TRACES[1], TRACES[0], TRACES[4], TRACES[2], MUTED)
STACK_STYLES = {"heading": ACCENT + BOLD, "own": PLAIN, "code": WARN, "note": MUTED}
RANK_COLUMNS = tuple(Column(name, right=True) for name in ("rank", "steps", "a step", "its own part", "data wait"))


def _verdict(profile: Profile, width: int) -> list[Line]:
    name = profile["verdict"]
    style = GOOD if name == "compute-bound" else WARN
    return hanging([ink(name.capitalize(), style + BOLD), gap(2)] if name else [], profile["reason"], width)


def _whole_step(profile: Profile, width: int) -> list[Line]:
    """One bar, with a stretch for each part, and its key."""
    if not (parts := step_parts(profile)):
        return []
    ends = pairwise(round(share * width) for share in accumulate((share or 0 for *_, share in parts), initial=0.0))
    stretches = [ink("█" * (end - start), style) for (start, end), style in zip(ends, PART_STYLES, strict=True)]
    key = [
        [ink("■ ", style), ink(f"{label} ", MUTED), ink(percent(share), BOLD)]
        for (label, _, share), style in zip(parts, PART_STYLES, strict=True)
    ]
    return [stretches, *([line] if width_of(line := joined(key, "  ")) <= width else flowed(key, width))]


def _parts(profile: Profile, width: int) -> list[Line]:
    return [
        [
            *fit([ink(label)], 11),
            *bar(share or 0, width - 28, style),
            *fit([ink(format_duration(seconds))], 11, right=True),
            *fit([ink(percent(share), BOLD)], 6, right=True),
        ]
        for (label, seconds, share), style in zip(step_parts(profile), PART_STYLES, strict=False)
    ]


def _hot_lines(profile: Profile, width: int) -> list[Line]:
    rows = [
        [
            [ink(percent(line["share"]), BOLD)],
            bar(line["share"], 20, WARN),
            [ink(hot_line_name(line))],
            [ink(" ".join(line["code"].split()), MUTED)],
        ]
        for line in profile["hot_lines"]
    ]
    columns = [Column("", right=True), Column("", spare=1), Column("", least=40), Column("", least=24)]
    return lay_out(columns, rows, width)[1:]


def _ranks(profile: Profile, width: int) -> list[Line]:
    rows = []
    for rank in profile["ranks"]:
        slow = rank["rank"] == profile["slow_rank"]
        times = (format_duration(rank["step_s"]), format_duration(rank["own_s"]), percent(rank["data_wait_share"]))
        cells = ("slow " * slow + str(rank["rank"]), f"{rank['steps']:,}", *times)
        rows.append([[ink(cell, WARN + BOLD if slow else PLAIN)] for cell in cells])
    return lay_out(RANK_COLUMNS, rows, width) if rows else []


def _traced(run: RunSnapshot, profile: Profile, width: int) -> list[Line]:
    two = len(tables := traced_tables(profile)) == 2 and width >= TWO_COLUMNS
    if not tables:
        offer = run.live and run.spec.is_hooked and profile["verdict"] == "compute-bound"
        return wrap("Press O to list the costliest layers and operators.", width, MUTED) if offer else []
    room, blocks = (width - BETWEEN) // 2 if two else width, []
    for title, table in tables.items():
        columns = [Column(table.header[0], least=16), *(Column(name, right=True) for name in table.header[1:])]
        rows = [
            [[ink(name)], [ink(share, BOLD)], *([ink(cell, MUTED)] for cell in rest)]
            for name, share, *rest in table.rows
        ]
        blocks.append((title, lay_out(columns, rows, room)))
    lines = beside(sections(blocks[0]), sections(blocks[1]), room + BETWEEN) if two else sections(*blocks)
    said = f"From {profile.get('traced_steps')} steps under torch.profiler."
    return [*lines, *wrap(said + f" The trace is {profile.get('trace')}" * bool(profile.get("trace")), width, MUTED)]


def _why_empty(run: RunSnapshot) -> str:
    if run.live:
        return "Waiting for the script's first steps. Press S to see where it is now."
    return "No training step was seen. A profile needs a torch script in Python 3.8 or newer that keeps PYTHONPATH."


def profile_page(run: RunSnapshot, width: int) -> list[Line]:
    """In a narrow terminal, the verdict, its lines and the advice fit on the first screen."""
    if (profile := profile_of(run.spec.workload, run.results)) is None:
        return wrap(_why_empty(run), width, MUTED)
    said = "Before it stalled: " * bool(run.stall) + step_line(
        {**profile, "steps": run.progress.step or profile["steps"]}
    )
    top = [*_verdict(profile, width), *wrap(said, width, MUTED)]
    advice = [line for text in profile["advice"] for line in hanging([ink("→ ", ACCENT)], text, width)]
    found = (("Where the time goes", _hot_lines(profile, width)), ("What to try", advice))
    traced = ("", _traced(run, profile, width))
    ranks, half = ("Ranks", _ranks(profile, width)), (width - BETWEEN) // 2
    warnings = ("Warnings", warning_lines(run.warnings, width))
    if width < TWO_COLUMNS:
        details = (("A step", _parts(profile, width)), ("The loop", pairs(loop_facts(profile), width)))
        return sections(("", top + _whole_step(profile, width)), traced, *found, ranks, *details, warnings)
    left, right = sections(("A step", _parts(profile, half))), sections(("The loop", pairs(loop_facts(profile), half)))
    both = beside(left, right, half + BETWEEN)
    return sections(("", top), ("", _whole_step(profile, width)[:1]), ("", both), *found, traced, ranks, warnings)


def stacks_page(stacks: Mapping[str, Any], everything: bool, width: int) -> list[Line]:
    lines = []
    for kind, text in stack_lines(stacks, everything):
        words = text.lstrip(" ")
        lines += hanging([gap(len(text) - len(words))], words, width, STACK_STYLES[kind])
    return lines
