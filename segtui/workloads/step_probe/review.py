"""The step probe's columns in a comparison."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from segtui.config.workload import Review, Variant
from segtui.profiling.forecast import UNEVEN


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
            if uneven := sum(each["estimate_at_mean_s"] > UNEVEN * each["estimate_s"]["median"] for each in results):
                notes.append(
                    f"{variant.label}: in {uneven} of {len(results)} runs some steps were much slower than the median "
                    "step, on which its speed and estimate rest."
                )
    return Review(figures=figures, notes=notes)
