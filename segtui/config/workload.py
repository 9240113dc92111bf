"""The contract between segtui and a workload. docs/writing-a-workload.md walks through an example."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segtui.config.options import Options
    from segtui.record.state.attempt import Check

# For `Workload.environment`. On a CPU, large temporaries otherwise cost page faults at every step. Freed memory then
# stays with the process, which changes RAM figures: keep this out of memory probes.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "68719476736"}


@dataclass(frozen=True)
class Verdict:
    """What a judge adds to a run that ended well. A failed check fails the run."""

    checks: Sequence[Check] = ()
    results: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    """One arm of a comparison: the options that set it apart, and the results of its runs that ended ok."""

    label: str
    options: Mapping[str, Any]
    runs: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Review:
    """What a workload adds to a comparison. The tables are keyed by a variant's position."""

    figures: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # further columns, with units in their names
    withheld: Mapping[int, str] = field(default_factory=dict)  # why a variant's speed-up must not be stated
    notes: Sequence[str] = ()
    recommendation: str | None = None


@dataclass(frozen=True)
class Workload:
    """Functions that need torch, or that run in other processes, are named as "module:function"."""

    name: str
    summary: str
    options: type[Options]
    run: str  # (options, job) -> results, in the worker
    judge: str | None = None  # (state: RunState) -> Verdict, in the supervisor, without torch
    review: str | None = None  # (variants: Sequence[Variant]) -> Review, in a comparison, without torch
    # Dotted paths into `results`:
    speed: str | None = None  # a rate, so higher is faster; or a time, if its name ends in _s or _ms but not _per_s
    quality: str | None = None  # here and in `headline`, "a|b" is the first of these that the run has
    headline: tuple[str, ...] = ()  # shown in lists of runs
    summed: tuple[str, ...] = ()  # added up over ranks; lists are joined, and counts by name added
    shardable: bool = False  # it honours job.shard, so it can run as several ranks
    sample_s: float | None = None  # measure memory this often whatever it costs
    preflight: Callable[[Any], None] | None = None  # (options); quick, raises InputError or UnavailableError
    environment: Callable[[Any], Mapping[str, str]] | None = None  # (options) -> variables that the user has not set
    templated: tuple[str, ...] = ()  # a command, and any other options, in which a sweep fills `{key}` for each variant
    own_model: bool = False  # it runs no code of the user's, so its threads may give way on a busy machine


def load_named(name: str) -> Any:
    """The object that "module:attribute" names."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)
