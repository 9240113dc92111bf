"""The panels of `segtui top`, as lines of text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style

from segtui.system.holders import Process
from segtui.system.usage import GpuUsage, Holder, Usage
from segtui.tui.content.usage import (
    CPU_STYLE,
    GPU_STYLE,
    RAM_STYLE,
    disk_bar,
    free_gpus,
    model_name,
    percent,
    power,
    share_bar,
    temperature,
    used_of,
)
from segtui.tui.state.usage import CPU, RAM, UsageSnapshot
from segtui.tui.text.grid import Column, lay_out
from segtui.tui.text.styled import Line, beside, fit, gap, ink, joined, width_of, wrap
from segtui.tui.text.styles import BOLD, FAINT, GOOD, MUTED, PLAIN
from segtui.units import MISSING, format_bytes, format_duration

WIDE = 120
DISK_NAMES = {"runs": "disk", "here": "./", "tmp": "tmp", "shm": "shm"}
FIGURE_NAMES = {
    "utilisation_percent": "use",
    "used_bytes": "memory",
    "temperature_c": "temperature",
    "power_w": "power",
}
# Braille dots, filled from the bottom to each height. The top row stays empty, which keeps lines of them apart.
_LEFT, _RIGHT = (0, 0x40, 0x44, 0x46), (0, 0x80, 0xA0, 0xB0)


def _held_columns(gpus: bool) -> tuple[Column, ...]:
    """A column with no heading and nothing in it takes no room."""
    gpu = Column("GPU" * gpus), Column("GPU mem" * gpus, right=True)
    return *gpu, Column("CPU", right=True), Column("RSS", right=True)


def process_columns(gpus: bool) -> tuple[Column, ...]:
    before = Column("PID", right=True, spare=1), Column("user", least=6)
    after = Column("age", right=True, spare=2), Column("run", least=6), Column("command", least=15)
    return *before, *_held_columns(gpus), *after


def holder_columns(name: str, gpus: bool) -> tuple[Column, ...]:
    return Column(name, least=16), *_held_columns(gpus), Column("procs", right=True, spare=1)


def ranges(numbers: Sequence[int]) -> str:
    """`0-3,6`."""
    runs: list[list[int]] = []
    for number in numbers:
        runs.append([number]) if not runs or number != runs[-1][-1] + 1 else runs[-1].append(number)
    return ",".join(f"{run[0]}-{run[-1]}" if run[2:] else ",".join(map(str, run)) for run in runs)


def _sparkline(percents: Sequence[float | None], width: int, style: Style) -> Line:
    """The latest values, two to a cell, ending at the right. Zero is a faint floor, and an unknown value a gap."""
    values = list(percents[-2 * width :]) if width > 0 else []
    values = [None] * (len(values) % 2) + values
    line = [gap(width - len(values) // 2)]
    for pair in zip(values[::2], values[1::2], strict=True):
        left, right = (0 if value is None else min(max(math.ceil(value * 3 / 100), 1), 3) for value in pair)
        line.append(Segment(chr(0x2800 + _LEFT[left] + _RIGHT[right]), style if any(pair) else FAINT))
    return list(Segment.simplify(line))


def host_lines(snapshot: UsageSnapshot, width: int) -> list[Line]:
    """CPU and RAM on the left, and the disks on the right."""
    usage, half = snapshot.usage, width * 3 // 5
    cpu, ram = usage.cpu, usage.ram
    ours = f"{cpu.usable_cores} yours" if cpu.usable_cores < cpu.cores else f"load {cpu.load:.1f}"
    left_over = f"{format_bytes(ram.free_bytes)} free" + " to you" * bool(ram.limit_bytes)
    rows = {
        CPU: (cpu.percent, 100, CPU_STYLE, percent(cpu.percent), f"{cpu.cores} cores, {ours}"),
        RAM: (ram.used_bytes, ram.total_bytes, RAM_STYLE, used_of(ram.used_bytes, ram.total_bytes), left_over),
    }
    figures = 2 * len(used_of(ram.total_bytes, ram.total_bytes).partition("/")[0]) + 4
    gauge = 20 if width >= WIDE else max(half - 27 - figures, 4)
    left = []
    for name, (used, total, style, figure, note) in rows.items():
        line = [ink(f"{name.upper()} ", BOLD), *share_bar(used, total, gauge, style, fills=name == RAM)]
        line += [gap(1), *fit([ink(figure)], figures), gap(2), *fit([ink(note, MUTED)], 22 if width >= WIDE else 20)]
        left.append([*line, *_sparkline(snapshot.history.get(name, ()), half - width_of(line), style)])
    right = [
        [
            *fit([ink(DISK_NAMES[disk.name], BOLD)], 5),
            *disk_bar(disk, max(width - half - (36 if width >= WIDE else 21), 3)),
            *fit([ink(used_of(disk.used_bytes, disk.total_bytes))], 14, right=True) * (width >= WIDE),
            *fit([ink(f"{format_bytes(disk.free_bytes)} free", MUTED)], 14, right=True),
        ]
        for disk in usage.disks
    ]
    return beside([fit(line, half) for line in left], right, half + (3 if width >= WIDE else 2))


def _held_by(gpu: GpuUsage, wide: bool) -> Line:
    if gpu.free:
        hidden = not gpu.visible and not gpu.mig_slice
        return [ink("free, but hidden", MUTED) if hidden else ink("✓ free", GOOD + BOLD)]
    unknown = "not listed" if not gpu.pids else "outside this container"
    users = [ink(", ".join(gpu.users))] if gpu.users else [ink(unknown, MUTED)]
    return joined([users, [ink(", ".join(gpu.runs), MUTED)] * (wide and bool(gpu.runs))])


def gpu_title(usage: Usage) -> Line:
    names = {model_name(gpu) for gpu in usage.gpus}
    facts = [
        f"{len(usage.gpus)} × {min(names)}" if len(names) == 1 else "",
        f"driver {usage.driver}" * bool(usage.driver),
    ]
    return joined([ink(fact, MUTED)] for fact in facts if fact)


def gpu_lines(snapshot: UsageSnapshot, width: int) -> list[Line]:
    gpus, wide = snapshot.usage.gpus, width >= WIDE
    if not gpus:
        return wrap(f"n/a: {snapshot.usage.gpu_reason}", width, MUTED)
    named = len({gpu.name for gpu in gpus}) > 1
    renumbered = any(gpu.device != f"cuda:{gpu.index}" for gpu in gpus) and any(gpu.device for gpu in gpus)
    room = width - 56 - 14 * named - 8 * renumbered
    gauge, past = (min(room // 5, 20), min(room // 4, 30)) if wide else (max(room // 2, 3), 0)
    columns = [
        *(Column("", right=True), Column("--device" * renumbered), Column("model" * named, least=8), Column("use")),
        *(Column("lately" * bool(past and snapshot.history)), Column("memory"), Column("temp", right=True, spare=1)),
        *(Column("power", right=True, spare=2), Column("held by", least=10)),
    ]
    memory = max(len(used_of(gpu.used_bytes, gpu.total_bytes)) for gpu in gpus) + 1
    rows = [
        [
            [ink("·" if gpu.mig_slice else gpu.index, BOLD + (GOOD if gpu.free and gpu.visible else PLAIN))],
            [ink(gpu.device or "", MUTED)] * renumbered,
            [ink(model_name(gpu))] * named,
            [
                *share_bar(gpu.utilisation_percent, 100, gauge, GPU_STYLE, fills=False),
                *fit([ink(percent(gpu.utilisation_percent))], 5, right=True),
            ],
            _sparkline(snapshot.history.get(gpu.uuid, ()), past * bool(snapshot.history), GPU_STYLE),
            [
                *share_bar(gpu.used_bytes, gpu.total_bytes, gauge, RAM_STYLE),
                *fit([ink(used_of(gpu.used_bytes, gpu.total_bytes))], memory, right=True),
            ],
            temperature(gpu.temperature_c),
            power(gpu, wide),
            _held_by(gpu, wide),
        ]
        for gpu in gpus
    ]
    reasons = {
        f"{FIGURE_NAMES[key]} n/a: {why}" for gpu in gpus for key, why in gpu.reasons.items() if key in FIGURE_NAMES
    }
    return [*lay_out(columns, rows, width), *(line for text in sorted(reasons) for line in wrap(text, width, MUTED))]


def _held(holder: Process | Holder) -> list[Line]:
    return [
        [ink(ranges(holder.gpus), GPU_STYLE)],
        [ink(format_bytes(holder.gpu_bytes))] * bool(holder.gpus),
        [ink(percent(holder.cpu_percent), PLAIN if holder.cpu_percent else MUTED)],
        [ink(format_bytes(holder.rss_bytes), MUTED if holder.rss_bytes is None else PLAIN)],
    ]


def _run_name(run: str) -> Line:
    code, _, name = run.partition("-")
    return [ink(code, MUTED), ink(f" {name}")]


def process_cells(process: Process, me: str = "") -> list[Line]:
    return [
        [ink(process.pid, MUTED)],
        [ink(process.user, BOLD if process.user == me else PLAIN) if process.user else ink(MISSING, MUTED)],
        *_held(process),
        [ink(format_duration(process.age_s if process.age_s is None else max(process.age_s, 1)), MUTED)],
        _run_name(process.run) if process.run else [],
        [ink(process.command) if process.command else ink("outside this container", MUTED)],
    ]


def user_cells(user: Holder, me: str = "") -> list[Line]:
    return [[ink(user.name, BOLD if user.name == me else PLAIN)], *_held(user), [ink(user.processes, MUTED)]]


def run_cells(run: Holder) -> list[Line]:
    return [_run_name(run.name), *_held(run), [ink(run.processes, MUTED)]]


def plain_text(usage: Usage, width: int, most_processes: int) -> str:
    """All of it at once, for a pipe or a log."""
    snapshot, gpus = UsageSnapshot(usage), bool(usage.gpus)
    blocks = [
        [joined([[ink(usage.host)], gpu_title(usage), free_gpus(usage)])],
        host_lines(snapshot, width),
        gpu_lines(snapshot, width) if usage.gpus else [[ink(f"GPU n/a: {usage.gpu_reason}")]],
        lay_out(holder_columns("user", gpus), list(map(user_cells, usage.users)), width),
        lay_out(holder_columns("run", gpus), list(map(run_cells, usage.runs)), width) * bool(usage.runs),
        lay_out(process_columns(gpus), list(map(process_cells, usage.processes[:most_processes])), width),
    ]
    texts = ("\n".join("".join(part.text for part in line).rstrip() for line in block) for block in blocks if block)
    return "\n\n".join(texts)
