"""The top of a run's screen: what it is, how far it has come and, once it has ended, its verdict or cause of death."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from segtui.record.state.attempt import Check
from segtui.record.state.result import headline_of
from segtui.record.state.run import Progress
from segtui.record.storage.spec import states_results
from segtui.report.comparison.table import sweep_verdict
from segtui.report.profile import profile_of, stall_words
from segtui.report.summary import best_of
from segtui.tui.state.snapshot import RunSnapshot
from segtui.tui.text.styled import (
    Line,
    bar,
    boxed,
    clickable,
    cut,
    first_that_fits,
    flowed,
    gap,
    hanging,
    ink,
    joined,
    spread,
    status_word,
    width_of,
    wrap,
)
from segtui.tui.text.styles import ACCENT, BAD, BOLD, FAINT, GOOD, MUTED, PLAIN, WARN
from segtui.units import format_bytes, format_duration, format_number, format_value

BRAND = clickable([ink(" segtui", ACCENT + BOLD)], "app.home")
SHORTEST_BAR = 8
WORKING = ("running", "slow", "stalled", "unsupervised")
LAST_NAMES = {"ram_bytes": "RAM", "gpu_bytes": "GPU", "shm_bytes": "shm", "fps": "FPS"}


def heading(name: str, facts: Sequence[str], right: Line, width: int) -> Line:
    """As many of `facts` as fit, from the first."""
    start = [*BRAND, ink(" › ", FAINT), ink(name, BOLD), gap(2)] if name else [*BRAND, gap(2)]
    choices = [start + joined([ink(fact, MUTED)] for fact in facts[:n] if fact) for n in range(len(facts), -1, -1)]
    return spread(first_that_fits(choices, width - width_of(right) - 2), [*right, gap(1)], width)


def run_heading(run: RunSnapshot, width: int) -> Line:
    hardware = run.info.get("hardware") or {}
    chip = hardware.get("gpu") or next(iter(hardware.get("gpus") or []), "") if run.device.startswith("cuda") else ""
    chip = chip or (f"{hardware['cores']} cores" if run.device == "cpu" and "cores" in hardware else "")
    facts = [
        run.folder.id.partition("-")[0],
        "" if run.device == "auto" else run.device,
        f"{len(run.ranks)} ranks" * (len(run.ranks) > 1),
        run.spec.workload,
        chip,
    ]
    right = [status_word("unsupervised" if not run.supervised else "stalled" if run.stall else run.status)]
    if run.stopping:
        right.append(ink(", stopping", WARN))
    if run.duration_s is not None:
        right.append(ink(f"  {format_duration(round(run.duration_s) if run.duration_s > 10 else run.duration_s)}"))
    return heading(run.spec.name or run.spec.workload, facts, right, width)


def count_of(progress: Progress) -> str:
    return "" if progress.done is None else progress.count


def progress_line(run: RunSnapshot, width: int) -> Line:
    progress = run.progress
    if run.status == "queued":
        waiting = ", ".join(run.spec.after) or ("Slurm" if run.spec.slurm is not None else "")
        return cut([ink(f" Waiting for {waiting}." if waiting else " Starting.", MUTED)], width)
    phase = cut([ink(f" {progress.phase or 'running'} ", BOLD)], width // 2)
    if run.stall:
        phase = cut(clickable([ink(f" {stall_words(run.stall)} ", WARN + BOLD)], "screen.stacks"), width * 2 // 3)
    working = sum(rank.rate or 0 for rank in run.ranks if rank.status in WORKING)
    rate = f"{format_number(working)}/s" if len(run.ranks) > 1 and working else ""
    left = f"{format_duration(round(progress.eta_s) or 1)} {progress.left}" if progress.eta_s else ""
    score = f"{run.score['name'][:20]} {format_value(run.score['name'], run.score['last'])}" if run.score else ""
    parts = (*((count, MUTED) for count in progress.counts), (rate, MUTED), (left, PLAIN), (score, BOLD))
    figures = joined([ink(text, style)] for text, style in parts if text)
    if progress.fraction is None:
        return cut([*phase, gap(1), *figures], width)
    figures = [ink(f" {int(progress.fraction * 100):>3}%  ", BOLD), *figures, gap(1)]
    room = width - width_of(phase + figures) - 1
    # Its length changes in steps, so that it holds still while the figures beside it vary.
    return spread([*phase, *bar(progress.fraction, max(room // 8 * 8, SHORTEST_BAR))], figures, width)


def check_lines(checks: Sequence[Check], width: int) -> list[Line]:
    lines = []
    for check in sorted(checks, key=lambda check: (check.passed, check.skipped)):
        if check.skipped:
            lines += hanging([ink("- ", MUTED)], f"{check.name} was skipped: {check.message}", width, MUTED)
            continue
        mark = ink("✓ ", GOOD) if check.passed else ink("✗ ", BAD)
        lines += hanging([mark], f"{check.name}: {check.message}" if check.message else check.name, width)
    return lines


def warning_lines(warnings: Sequence[str], width: int) -> list[Line]:
    return [line for text in warnings for line in hanging([ink("! ", WARN + BOLD)], text, width, WARN)]


def figures(named: Sequence[tuple[str, object]], width: int) -> list[Line]:
    parts = [
        [ink(f"{name.removesuffix('.median')} ", MUTED), ink(format_value(name, value), BOLD)] for name, value in named
    ]
    return flowed(parts, width)


def headline(run: RunSnapshot) -> list[tuple[str, object]]:
    found = list(headline_of(run.spec, run.results).items())
    if run.score and not states_results(run.spec.workload):
        score = run.score
        said = format_value(score["name"], score["last"]) + f" ({best_of(score)})" * (score["best"] is not None)
        found = [(score["name"], said), *(figure for figure in found if figure[0] != score["name"])]
    if (profile := profile_of(run.spec.workload, run.results)) and profile["verdict"]:
        found.append(("verdict", profile["verdict"]))
    return [*found, ("weights", "random")] if found and run.spec.options.get("weights") == "random" else found


def _last_seen(last: Mapping[str, Any], own_limit: float | None, counted: bool, width: int) -> list[Line]:
    names = [name for name in dict.fromkeys(("phase", "done", *last)) if name in last and name != "ram_limit_bytes"]
    shown = {
        LAST_NAMES.get(name, name): format_value(name, last[name])
        for name in names
        if last[name] or name != "shm_bytes"
    }
    if "RAM" in shown and (ceilings := list(filter(None, (last.get("ram_limit_bytes"), own_limit)))):
        shown["RAM"] += f" of {format_bytes(min(ceilings))}"
    if "done" in shown and "total" in shown:
        shown["done"] += f"/{shown.pop('total')}"
    labels = {"done": shown.pop("phase")} if "done" in shown and "phase" in shown else {}
    if counted:
        labels["done"] = ", ".join([*labels.values(), "step"])
    parts = ([ink(f"{labels.get(name, name)} ", MUTED), ink(text)] for name, text in shown.items())
    return flowed([[ink("Last seen:", MUTED)], *parts], width)


def outcome(run: RunSnapshot, width: int, most: int = 1_000_000) -> list[Line]:
    """How it ended. A long message is cut so that the advice is still among the first `most` lines."""
    if (cause := run.cause) is None:
        if comparison := run.info.get("comparison"):
            return wrap(sweep_verdict(comparison), width, BOLD)
        said = [text for key in ("verdict", "recommendation") if isinstance(text := run.results.get(key), str)]
        return figures(headline(run), width) + [line for text in said for line in wrap(text, width)]
    advice = hanging([ink("→ ", ACCENT)], cause.advice, width) if cause.advice else []
    lines = shortened(wrap(cause.message, width, BOLD), max(most - len(advice), 2), width) + advice
    if cause.last and cause.kind not in ("bad-input", "unavailable", "check"):
        lines += _last_seen(cause.last, run.spec.limits.get("ram_bytes"), run.progress.step is not None, width)
    return lines


def shortened(lines: list[Line], most: int, width: int) -> list[Line]:
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], cut([*lines[most - 1], ink(" …", MUTED)], width)]


def banner(run: RunSnapshot, width: int, most: int) -> list[Line]:
    """What stands between the heading and the tabs, in `most` lines of text."""
    warnings = [[gap(1), *line] for line in shortened(warning_lines(run.warnings, width - 2), most // 2, width - 2)]
    if run.live:
        return [progress_line(run, width), *warnings]
    word = status_word(run.status)
    style = word.style or PLAIN
    kind = f": {run.cause.kind}" if run.cause and run.cause.kind != run.status else ""
    body = outcome(run, width - 4, most) or check_lines(run.checks, width - 4) or [[ink("It ended well.")]]
    more = max(len(body), len(outcome(run, width - 4))) > most
    note = clickable([ink("more under Results", MUTED)], "screen.page('results')") if more else []
    body = shortened(body, most, width - 4)
    title = [ink(word.text + kind, style + BOLD)]
    return [*boxed(body, width, len(body) + 2, title, note=note, style=style), *warnings]


def checks_tally(checks: Sequence[Check]) -> Line:
    if not (checks := [check for check in checks if not check.skipped]):
        return []
    failed = sum(not check.passed for check in checks)
    text = f"✗ {failed}/{len(checks)} checks failed" if failed else f"✓ {len(checks)}/{len(checks)} checks"
    return clickable([ink(text, BAD if failed else GOOD)], "screen.page('results')")
