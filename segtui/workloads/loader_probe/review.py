"""Turns a sweep of loader settings into a recommendation."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.config.workload import Review, Variant
from segtui.units import format_bytes, format_number

AS_FAST = 0.95  # within this share of the fastest, the cheaper settings win
FIGURES = ("worker_private_bytes", "shm_bytes")


@dataclass(frozen=True)
class _Measured:
    variant: Variant
    rate: float

    @property
    def workers(self) -> int:
        return self.variant.runs[0]["results"]["workers"]

    @property
    def cost(self) -> tuple[int, bool, float]:
        """Fewer workers first, then the loader that needs no change of code."""
        return self.workers, self.variant.runs[0]["results"]["loader"] != "torch", -self.rate


def review(variants: Sequence[Variant]) -> Review:
    figures = {
        position: {name: _median(variant, name) for name in FIGURES}
        for position, variant in enumerate(variants)
        if variant.runs
    }
    notes = []
    if missing := [variant.label for variant in variants if not variant.runs]:
        notes.append(f"Left out, because they failed or have not run: {'; '.join(missing)}.")
    measured = [_Measured(variant, rate) for variant in variants if (rate := _median(variant, "samples_per_s"))]
    if any("dataset" in variant.options for variant in variants) or len(variants) < 2 or not measured:
        return Review(figures=figures, notes=notes)  # a dataset is not a setting to choose
    return Review(figures=figures, notes=notes, recommendation=_recommend(measured))


def _recommend(measured: Sequence[_Measured]) -> str:
    fastest = max(measured, key=lambda each: each.rate)
    choice = min((each for each in measured if each.rate >= AS_FAST * fastest.rate), key=lambda each: each.cost)
    text = f"Use {choice.variant.label}: {format_number(choice.rate)} samples/s"
    if (ram := _median(choice.variant, "peak_pss_bytes")) is not None:
        text += f" in {format_bytes(ram)} of RAM"
    if choice is not fastest:
        text += f", within {1 - AS_FAST:.0%} of the fastest ({fastest.variant.label}) and simpler"
    text += "."
    if not choice.workers and any(each.workers for each in measured):
        text += " Workers did not help here, but in training they also load while the model computes."
    return text


def _median(variant: Variant, name: str) -> float | None:
    values = [value for run in variant.runs if (value := run["results"].get(name)) is not None]
    return statistics.median(values) if values else None
