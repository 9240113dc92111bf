"""The compile A/B: what compiling cost, and whether its speed-up may be stated at all."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from segtui.config.workload import Review, Variant
from segtui.data.masks import read_mask
from segtui.errors import InputError
from segtui.tracking.overlaps import Overlaps

AGREEMENT = 0.98  # the least mean IoU between two arms that still did the same job
_MOST_FRAMES = 200  # compared, spread over the video
# Variants that differ only in these should give the same masks.
_SPEED_ONLY = {"compile", "compile_mode", "warmup", "warmup_rounds", "warmup_frames", "rounds"}


def compile_fault(account: Mapping[str, Any] | None) -> str:
    """Why a compiled run's timing does not measure the compiled model, or ""."""
    if not account:
        return ""
    faults = []
    if account["fell_back"]:
        faults.append(
            f"torch.compile fell back to eager for the {', '.join(account['fell_back'])}: "
            "check TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE, or see why with TORCH_LOGS=recompiles."
        )
    if count := account["recompiles"]:
        faults.append(
            f"It recompiled {'once' if count == 1 else f'{count} times'} during timing "
            f"({', '.join(account['recompiled'])}): warm up for longer, or with warmup=full when tracking."
        )
    return " ".join(faults)


def review(variants: Sequence[Variant]) -> Review:
    figures: dict[int, dict[str, Any]] = {}
    withheld, notes = {}, []
    for position, variant in enumerate(variants):
        if not variant.runs:
            continue
        figures[position] = {
            "latency_ms": statistics.median(frame["median"] for frame in _each(variant, "frame_ms")),
            "p95_ms": statistics.median(frame["p95"] for frame in _each(variant, "frame_ms")),
        }
        if not _compiled(variant):
            continue
        accounts = _each(variant, "compile")
        figures[position] |= _compile_figures(accounts)
        reasons = list(dict.fromkeys(filter(None, map(compile_fault, accounts))))
        if eager := _eager_twin(variant, variants):
            agreement, reason = _judge_masks(variant, eager)
            reasons += [reason] if reason else []
            figures[position] |= {
                "mask_agreement": agreement,
                "payback_frames": None if reasons else _payback(variant, eager, figures[position]["compile_s"]),
            }
            if agreement is None and not reason:
                notes.append(f"{variant.label} and {eager.label} found no object, so their masks prove nothing.")
        if reasons:
            withheld[position] = " ".join(reasons)
        if any(account["cuda_graphs_skipped"] for account in accounts):
            notes.append(
                f"{variant.label} ran some compiled parts without CUDA graphs: TORCH_LOGS=perf_hints says why."
            )
    return Review(figures=figures, withheld=withheld, notes=notes)


def _each(variant: Variant, name: str) -> list[Any]:
    return [run["results"][name] for run in variant.runs]


def _compiled(variant: Variant) -> bool:
    return bool(variant.runs[0]["results"]["compile"])


def _compile_figures(accounts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first process of a sweep fills the cache for the others, so its time is the one that a new machine pays."""
    slowest = max(accounts, key=lambda account: account["seconds"])
    warm = [account["seconds"] for account in accounts if account["cache"] == "warm" and account is not slowest]
    return {
        "compile_s": slowest["seconds"],
        "compile_cache": slowest["cache"],
        "cached_compile_s": statistics.median(warm) if warm else None,
        "graph_breaks": max(account["graph_breaks"] for account in accounts),
        "recompiles": sum(account["recompiles"] for account in accounts),
    }


def _eager_twin(variant: Variant, variants: Sequence[Variant]) -> Variant | None:
    def work(of: Variant) -> dict[str, Any]:
        return {name: value for name, value in of.options.items() if name not in _SPEED_ONLY}

    return next(
        (other for other in variants if other.runs and not _compiled(other) and work(other) == work(variant)), None
    )


def _payback(compiled: Variant, eager: Variant, compile_s: float) -> int | str:
    """A number only if every compiled process beat every eager one: dividing by noise can give any number at all."""
    ours, theirs = _each(compiled, "fps"), _each(eager, "fps")
    if len(ours) + len(theirs) > 2 and min(ours) > max(theirs):
        return math.ceil(compile_s / (1 / statistics.geometric_mean(theirs) - 1 / statistics.geometric_mean(ours)))
    return "never" if len(ours) + len(theirs) > 2 and max(ours) < min(theirs) else "unclear"


def _judge_masks(compiled: Variant, eager: Variant) -> tuple[float | None, str]:
    """The lowest agreement of any compiled process with the first eager one, and what is wrong with it."""
    try:
        found = [_agreement(_masks(eager.runs[0]), _masks(run)) for run in compiled.runs]
    except InputError as error:
        return None, f"Its masks cannot be checked against those of {eager.label}: {error.message}"
    lowest = min((agreement for agreement in found if agreement is not None), default=None)
    if lowest is not None and lowest < AGREEMENT:
        return lowest, f"Its masks disagree with those of {eager.label}: IoU {lowest:.3f}, where {AGREEMENT} is needed."
    return lowest, ""


def _masks(run: Mapping[str, Any]) -> Path:
    """By the run's folder as it is now, in case it was moved."""
    return Path(run["dir"]) / "artifacts" / Path(run["results"]["masks"]).name


@functools.lru_cache(maxsize=256)  # a live comparison is drawn again and again
def _agreement(first: Path, second: Path) -> float | None:
    names, others = (sorted(file.name for file in folder.glob("*.png")) for folder in (first, second))
    if not names or not others:
        raise InputError(f"{second if names else first} has none.")
    if names != others:
        raise InputError("they are of different frames.")
    overlaps = Overlaps()
    for name in names[:: math.ceil(len(names) / _MOST_FRAMES)]:
        ours, theirs = read_mask(first / name), read_mask(second / name)
        if ours.shape != theirs.shape:
            raise InputError("they differ in size.")
        overlaps.add(ours, theirs)
    objects = max(len(overlaps.true), len(overlaps.found))
    return sum(overlaps.iou(*pair) for pair in overlaps.matching().items()) / objects if objects else None
