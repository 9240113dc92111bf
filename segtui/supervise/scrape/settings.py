"""Tells the settings that a job prints from its results."""

from __future__ import annotations

import math
import re

from segtui.record.events.names import is_measured, split_of

_DUMP = re.compile(r"=(?:True|False|None)\b|Namespace\(|\bmaxDets=|\bbitrate=")  # the last two: COCO's, ffmpeg's
_OPTION = re.compile(r"""\b(?:conf|imgsz|batch_size|epochs|seed)['"]?\ ?[=:]""")
_VIDEO_RATES = (10, 12, 15, 20, 24, 25, 30, 48, 50, 60, 120)


def lists_settings(line: str, values: dict[str, float], *, counted: bool, started: bool) -> bool:
    """`counted` is whether the line has a step or an epoch, and `started` whether a loss has come before it."""
    if _DUMP.search(line):
        return True
    if counted or started:
        return False
    results = {name: value for name, value in values.items() if is_measured(name)}
    if any(map(split_of, results)) or any(float(f"{value:.2g}") != value for value in results.values()):
        return False  # settings are round numbers
    return line.startswith("  ") or bool(_OPTION.search(line))


def is_video_rate(fps: float) -> bool:
    """Whether it is a rate that video is shot at, such as 25 or 29.97."""
    return any(math.isclose(fps, rate, rel_tol=1.5e-3) for rate in _VIDEO_RATES)
