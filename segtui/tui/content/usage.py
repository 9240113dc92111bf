"""The machine's figures and gauges, and the strip of them on the home screen."""

from __future__ import annotations

import math

from rich.style import Style

from segtui.system.usage import Disk, GpuUsage, Usage
from segtui.tui.text.styled import Line, bar, first_that_fits, fit, gap, ink, joined, width_of
from segtui.tui.text.styles import BAD, BOLD, GOOD, MUTED, PLAIN, TRACES, WARN
from segtui.units import MISSING, format_bytes

NEARLY_FULL = 0.9
WARM_C, HOT_C = 80, 88
RAM_STYLE, GPU_STYLE, CPU_STYLE, DISK_STYLE = TRACES[0], TRACES[2], TRACES[4], TRACES[3]
MOST_GPU_LINES, GPUS_ACROSS = 2, 4
# What a GPU's place in the strip may hold, fullest first: the width of its bar, and how many figures follow its use.
_GPU_DETAILS = ((16, 4), (8, 4), (8, 3), (7, 3), (4, 3), (8, 1), (4, 1), (0, 1), (0, 0))


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.0f}%"


def used_of(used: float | None, total: float | None, decimals: int = 1) -> str:
    """`61.2/85.9 GB`, in the unit of the total."""
    if used is None or not total:
        return MISSING
    unit, size = next(pair for pair in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("B", 1)) if total >= pair[1])
    return "/".join(f"{part / size:.{decimals if total < 99.95 * size else 0}f}" for part in (used, total)) + f" {unit}"


def share_bar(used: float | None, total: float | None, width: int, style: Style, *, fills: bool = True) -> Line:
    """`fills` says that being nearly full is a danger, as it is not for a busy processor."""
    if used is None or not total:
        return [gap(width)]
    return bar(used / total, width, BAD if fills and used >= NEARLY_FULL * total else style)


def disk_bar(disk: Disk, width: int) -> Line:
    return share_bar(disk.used_bytes, disk.used_bytes + disk.free_bytes, width, DISK_STYLE)  # as df reckons


def free_gpus(usage: Usage) -> Line:
    """Which GPUs a new run could have."""
    if not usage.gpus:
        return []
    if not (free := [gpu for gpu in usage.gpus if gpu.free and gpu.visible]):
        return [ink("no GPU is free", WARN)]
    count = f"{len(free)} GPUs free" if free[1:] else "1 GPU free"
    return [ink(f"✓ {count}", GOOD), ink(f", auto takes {usage.free_gpu}" if usage.free_gpu else "", MUTED)]


def temperature(celsius: float | None) -> Line:
    if celsius is None:
        return [ink(MISSING, MUTED)]
    return [ink(f"{celsius:.0f} C", BAD if celsius >= HOT_C else WARN if celsius >= WARM_C else PLAIN)]


def power(gpu: GpuUsage, wide: bool) -> Line:
    if gpu.power_w is None:
        return [ink(MISSING, MUTED)]
    return [
        ink(f"{gpu.power_w:.0f}"),
        ink(f"/{gpu.power_limit_w:.0f} W" if wide and gpu.power_limit_w else " W", MUTED),
    ]


def model_name(gpu: GpuUsage) -> str:
    name = gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ").removeprefix("Tesla ")
    return name[name.find("MIG") :] if gpu.mig_slice and "MIG" in name else name


def _host_in_brief(usage: Usage, gauge: int) -> Line:
    def free(size: int) -> Line:
        return [ink(format_bytes(size)), ink(" free", MUTED)]

    cpu, ram = usage.cpu, usage.ram
    parts = [
        ("CPU", share_bar(cpu.percent, 100, gauge, CPU_STYLE, fills=False), fit([ink(percent(cpu.percent))], 4)),
        ("RAM", share_bar(ram.used_bytes, ram.total_bytes, gauge, RAM_STYLE), free(ram.free_bytes)),
        *(("disk", disk_bar(disk, gauge), free(disk.free_bytes)) for disk in usage.disks[:1]),
    ]
    return joined(([ink(f"{name} ", MUTED), *drawn, gap(1), *text] for name, drawn, text in parts), "   ")


def _gpu_in_brief(gpu: GpuUsage, gauge: int, figures: int) -> Line:
    free = gpu.free and gpu.visible
    use = [ink("free", GOOD)] if free else [ink(percent(gpu.utilisation_percent))]
    memory = used_of(gpu.used_bytes, gpu.total_bytes, decimals=int(gauge >= 8))
    more = [
        fit([ink(memory, MUTED if free else PLAIN)], 12 if gauge >= 8 else 8, right=True),
        fit(temperature(gpu.temperature_c), 5, right=True),
        fit(power(gpu, False), 6, right=True),
        [gap(1), ink(model_name(gpu), MUTED)],
    ]
    drawn = share_bar(gpu.utilisation_percent, 100, gauge, GPU_STYLE, fills=False) * bool(gauge)
    number = [ink(gpu.index, BOLD + (GOOD if free else PLAIN))]
    return joined([number, drawn, fit(use, 4, right=True), *more[:figures]], " ")


def _gpus_in_brief(usage: Usage, width: int) -> list[Line]:
    gpus = [gpu for gpu in usage.gpus if not gpu.mig_slice]
    across = max(GPUS_ACROSS, math.ceil(len(gpus) / MOST_GPU_LINES))
    for details in _GPU_DETAILS:
        cells = [_gpu_in_brief(gpu, *details) for gpu in gpus]
        cells = [fit(cell, max(map(width_of, cells))) for cell in cells]
        rows = [joined(cells[start : start + across], " │ ") for start in range(0, len(cells), across)]
        lines = [[ink("    " if index else "GPU ", MUTED), *row] for index, row in enumerate(rows)]
        if all(width_of(line) <= width for line in lines):
            return lines
    return [[ink("GPU ", MUTED), *free_gpus(usage)]]


def strip(usage: Usage, width: int) -> list[Line]:
    """One line for the CPU, RAM and disk, and up to two for the GPUs."""
    host = first_that_fits([_host_in_brief(usage, gauge) for gauge in (16, 8, 0)], width - 2)
    return [[gap(1), *line] for line in (host, *_gpus_in_brief(usage, width - 2))]
