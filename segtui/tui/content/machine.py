"""What a run holds of its machine: memory against its ceilings, each GPU, each process and each rank."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.style import Style

from segtui.tui.content.banner import WORKING, count_of
from segtui.tui.content.usage import CPU_STYLE, GPU_STYLE, RAM_STYLE, percent, share_bar
from segtui.tui.state.snapshot import RankRow, RunSnapshot
from segtui.tui.text.grid import Column, lay_out
from segtui.tui.text.styled import Line, bar, clickable, fit, flowed, hanging, ink, joined, sections, status_word, wrap
from segtui.tui.text.styles import BAD, BOLD, MUTED, WARN, status_mark
from segtui.units import MISSING, format_bytes, format_duration, format_number

WIDEST_GAUGE = 72
NARROW_GAUGE = 44  # below this, names and figures are shortened to leave room for the bar
SHORT_NAMES = {"RAM RSS": "RSS", "/dev/shm": "shm", "GPU use": "GPU", "memory": "mem"}
MOST_MAP_LINES = 10
TORCH_MEMORY = {kind: f"torch_{kind}_bytes" for kind in ("allocated", "reserved", "peak")}

RANK_COLUMNS = (
    Column("rank", right=True),
    Column("status"),
    Column("host", least=8, spare=3),
    Column("", spare=4),
    Column("done", right=True),
    Column("rate", right=True),
    Column("left", right=True),
    Column("RAM", right=True, spare=2),
    Column("GPU", right=True, spare=5),
    Column("phase or cause", least=14, spare=1),
)
_TROUBLE_FIRST = ("failed", "lost", "unavailable", "stalled", "unsupervised", "slow")


def _with_unit(value: float | None, unit: str) -> str:
    return MISSING if value is None else f"{value:.0f}{unit}"


def _gauge(name: str, used: float | None, whole: float | None, text: str, width: int, style: Style) -> Line:
    label, figures = 9, 19
    if width < NARROW_GAUGE:
        name, text, label, figures = SHORT_NAMES.get(name, name), text.replace(" of ", "/"), 4, 16
    room = min(width, WIDEST_GAUGE) - label - figures
    drawn = share_bar(used, whole, room, style, fills="%" not in text)
    return [*fit([ink(name, MUTED)], label), *drawn, *fit([ink(text)], figures, right=True)]


def _bytes_gauge(name: str, used: float | None, whole: float | None, width: int, style: Style) -> Line:
    return _gauge(name, used, whole, format_bytes(used) + (f" of {format_bytes(whole)}" if whole else ""), width, style)


def sample_is_old(run: RunSnapshot) -> bool:
    return not run.live or run.ranks[run.rank].status not in WORKING


def gauges(run: RunSnapshot, width: int, *, titled: bool = False) -> list[Line]:
    """`titled` says whose they are, and that they are old if they are."""
    sample, cores = run.sample, (run.info.get("hardware") or {}).get("cores")
    if not sample:
        return []
    ram, cpu = "RAM RSS" if sample.get("ram_kind") == "rss" else "RAM", sample.get("cpu_percent")
    ceilings = filter(None, (sample.get("ram_limit_bytes"), run.spec.limits.get("ram_bytes")))
    load = percent(cpu) + (f" of {cores * 100}%" if cores and cpu is not None else "")
    whose, when = [ink(f"Rank {run.rank}", BOLD)], [ink("as last sampled", MUTED)]
    title = joined([whose * (len(run.ranks) > 1), when * sample_is_old(run)])
    lines = [title] * (titled and bool(title)) + [
        _bytes_gauge(ram, sample.get("ram_bytes"), min(ceilings, default=None), width, RAM_STYLE),
        _gauge("CPU", cpu, cores and cores * 100, load, width, CPU_STYLE),
        _bytes_gauge("/dev/shm", sample.get("shm_bytes"), sample.get("shm_total_bytes"), width, CPU_STYLE),
    ]
    if (busy := sample.get("gpu_percent")) is not None:
        lines.append(_gauge("GPU use", busy, 100, percent(busy), width, GPU_STYLE))
    return lines


def _gpu(gpu: Mapping[str, Any], width: int) -> list[Line]:
    fields = {"utilisation_percent": ("use", "%"), "temperature_c": ("temperature", " C"), "power_w": ("power", " W")}
    readings = [[ink(f"{name} ", MUTED), ink(_with_unit(gpu.get(key), unit))] for key, (name, unit) in fields.items()]
    names = {key: name for key, (name, _) in fields.items()} | {"used_bytes": "memory", "total_bytes": "capacity"}
    reasons = [f"{names.get(key, key)} n/a: {why}" for key, why in (gpu.get("reasons") or {}).items()]
    memory = _bytes_gauge("memory", gpu.get("used_bytes"), gpu.get("total_bytes"), width - 13, GPU_STYLE)
    return [
        [ink(gpu.get("name") or "GPU", BOLD), ink(f"  {gpu.get('uuid') or ''}", MUTED)],
        [*memory, ink("  device-wide", MUTED)],
        *flowed(readings, width),
        *(line for reason in reasons for line in wrap(reason, width, MUTED)),
    ]


def _gpus(run: RunSnapshot, width: int) -> list[Line]:
    lines = [line for gpu in run.sample.get("gpus") or [] for line in _gpu(gpu, width)]
    own = {"this run's processes": run.sample.get("gpu_bytes")} if run.sample.get("gpu_scope") == "process" else {}
    own |= {f"torch {kind}": run.latest[name] for kind, name in TORCH_MEMORY.items() if name in run.latest}
    lines += flowed(([ink(f"{name} ", MUTED), ink(format_bytes(value))] for name, value in own.items()), width)
    if reason := run.sample.get("gpu_reason"):
        lines += hanging([ink("NVML n/a: " if lines else "n/a: ", MUTED)], reason, width, MUTED)
    return lines


def _processes(processes: list[Mapping[str, Any]], width: int) -> list[Line]:
    sizes = {"pss_bytes": "PSS", "uss_bytes": "USS", "rss_bytes": "RSS", "gpu_bytes": "GPU memory"}
    columns = [Column("PID", right=True), Column("role"), Column("name", least=6), Column("CPU", right=True)]
    rows = [
        [
            [ink(process.get("pid"), MUTED)],
            [ink(process.get("role"))],
            [ink(process.get("name"))],
            [ink(percent(process.get("cpu_percent")))],
            *([ink(format_bytes(process.get(key)))] for key in sizes),
        ]
        for process in processes
    ]
    return lay_out([*columns, *(Column(name, right=True) for name in sizes.values())], rows, width) if rows else []


def processes_page(run: RunSnapshot, width: int) -> list[Line]:
    if not (sample := run.sample):
        return [[ink("No process has been sampled.", MUTED)]]
    ceiling = "the cgroup's limit" if sample.get("ram_limit_kind") == "cgroup" else "the machine's"
    if run.spec.limits.get("ram_bytes", math.inf) < (sample.get("ram_limit_bytes") or math.inf):
        ceiling = "your --max-ram"
    note = "RAM is PSS, in which processes split the pages that they share. USS is what one holds alone."
    if sample.get("ram_kind") == "rss":
        note = "PSS can't be read here, so RAM is summed RSS, which counts shared pages once for each process."
    return sections(
        ("", gauges(run, width)),
        ("", _processes(sample.get("processes") or [], width)),
        ("GPU", _gpus(run, width)),
        ("", wrap(f"{note} Its ceiling is {ceiling}. /dev/shm counts every program.", width, MUTED)),
    )


def rank_tally(run: RunSnapshot) -> list[Line]:
    counts = Counter(rank.status for rank in run.ranks)
    return [[status_mark(status), ink(f" {count} {status}")] for status, count in counts.most_common()]


def rank_trouble(run: RunSnapshot) -> Line:
    """A count of the dead and slow ranks, short enough to be on every page."""
    counts = Counter(rank.status for rank in run.ranks if rank.status in _TROUBLE_FIRST and len(run.ranks) > 1)
    slow = sum(counts.pop(status, 0) for status in WORKING)
    parts = [[ink(f"✗ {counts.total()}", BAD + BOLD)] * bool(counts), [ink(f"! {slow}", WARN + BOLD)] * bool(slow)]
    return clickable(joined(parts, " "), "screen.page('ranks')")


def rank_map(run: RunSnapshot, width: int) -> list[Line]:
    """One mark for each rank, so that a dead one among hundreds stands out."""
    if len(run.ranks) == 1:
        return []
    marks, across = [status_mark(rank.status) for rank in run.ranks], max(width // 8 * 8, 8)
    lines = [marks[start : start + across] for start in range(0, len(marks), across)]
    return flowed(rank_tally(run), width) + (lines if len(lines) <= MOST_MAP_LINES else [])


def trouble_first(rank: RankRow) -> tuple[int, int]:
    return _TROUBLE_FIRST.index(rank.status) if rank.status in _TROUBLE_FIRST else len(_TROUBLE_FIRST), rank.rank


def rank_cells(rank: RankRow) -> list[Line]:
    progress = rank.progress
    return [
        [ink(rank.rank)],
        [status_word(rank.status), ink(f" (try {rank.attempt + 1})" * bool(rank.attempt), MUTED)],
        [ink(rank.host, MUTED)],
        [] if progress.fraction is None else bar(progress.fraction, 12),
        [ink(count_of(progress))],
        [ink("" if rank.rate is None else f"{format_number(rank.rate)}/s")],
        [ink(format_duration(progress.eta_s) + " in epoch" * progress.eta_of_phase if progress.eta_s else "")],
        [ink(format_bytes(rank.ram_bytes))],
        [ink(format_bytes(rank.gpu_bytes))],
        [ink(rank.cause, BAD) if rank.cause else ink(progress.phase, MUTED)],
    ]
