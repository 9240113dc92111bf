"""The step probe's columns in a comparison."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from segtui.config.workload import Review, Variant


def review(variants: Sequence[Variant]) -> Review:
    figures, notes = {}, []
    for position, variant in enumerate(variants):
        if results := [run["results"] for run in variant.runs]:
            figures[position] = {
                name: statistics.median(result[name]["median"] for result in results)
                for name in ("step_s", "estimate_s")
            }
            if drifting := sum(bool(result["drift"]["drifting"]) for result in results):
                notes.append(f"{variant.label}: step time was still drifting in {drifting} of {len(results)} runs.")
    return Review(figures=figures, notes=notes)
