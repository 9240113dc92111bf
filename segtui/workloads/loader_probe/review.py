"""Turns a sweep of loader settings into a recommendation."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from segtui.config.workload import Review, Variant
from segtui.units import format_bytes, format_number

AS_FAST = 0.95  # within this share of the fastest, the cheaper settings win
FIGURES = ("worker_private_bytes", "shm_bytes")


def review(variants: Sequence[Variant]) -> Review:
    figures = {
        position: {name: _median(variant, name) for name in FIGURES}
        for position, variant in enumerate(variants)
        if variant.runs
    }
    notes = []
    if missing := [variant.label for variant in variants if not variant.runs]:
        notes.append(f"Left out, because they failed or have not run: {'; '.join(missing)}.")
    measured = [variant for variant in variants if _rate(variant)]
    if any("dataset" in variant.options for variant in variants) or len(variants) < 2 or not measured:
        return Review(figures=figures, notes=notes)  # a dataset is not a setting to choose
    return Review(figures=figures, notes=notes, recommendation=_recommend(measured))


def _recommend(measured: Sequence[Variant]) -> str:
    fastest = max(measured, key=_rate)
    choice = min((each for each in measured if _rate(each) >= AS_FAST * _rate(fastest)), key=_cost)
    text = f"Use {choice.label}: {format_number(_rate(choice))} samples/s"
    if (ram := _median(choice, "peak_pss_bytes")) is not None:
        text += f" in {format_bytes(ram)} of RAM"
    if choice is not fastest:
        text += f", within {1 - AS_FAST:.0%} of the fastest ({fastest.label}) and simpler"
    text += "."
    if not _median(choice, "workers") and any(_median(each, "workers") for each in measured):
        text += " Workers did not help here, but in training they also load while the model computes."
    return text


def _rate(variant: Variant) -> float:
    return _median(variant, "samples_per_s") or 0


def _cost(variant: Variant) -> tuple[int, bool, float]:
    """Fewer workers first, then the loader that needs no change of code."""
    results = variant.runs[0]["results"]
    return results["workers"], results["loader"] != "torch", -_rate(variant)


def _median(variant: Variant, name: str) -> float | None:
    values = [value for run in variant.runs if (value := run["results"].get(name)) is not None]
    return statistics.median(values) if values else None
