"""Which images are scored, and which of them the model has trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from segtui.data.dataset import Dataset, Slice, slices_of
from segtui.errors import InputError
from segtui.workloads.evaluate.options import Split


def choose_split(dataset: Dataset, wanted: Split, trained_on: Collection[str]) -> tuple[str, list[Slice]]:
    """The name of what is scored, and its samples. Across several splits, each name starts with its split's."""
    splits = {name: cases for name, cases in dataset.splits.items() if cases}
    name = next((name for name in ("val", "test") if name in splits), "all") if wanted == "auto" else wanted
    if name in splits:
        return name, slices_of(splits[name])
    if name not in ("all", "unseen"):
        has = f"only {' and '.join(splits)}" if len(splits) > 1 else "no splits"
        raise InputError(f"split is {name}, but the dataset has {has}.", "Leave split out, or give the folder as data.")
    samples = slices_of(
        replace(case, name=f"{split}/{case.name}") if len(splits) > 1 else case
        for split, own in splits.items()
        for case in own
    )
    if name == "all":
        return name, samples
    if not trained_on:
        raise InputError("split is unseen, but nothing says what the model trained on.", "Choose another split.")
    seen = seen_groups(samples, trained_on)
    if not (unseen := [sample for sample in samples if sample.case.name not in seen]):
        raise InputError("split is unseen, but the model trained on all of these images.", "Give other data.")
    return name, unseen


def seen_groups(samples: Sequence[Slice], trained_on: Collection[str]) -> set[str]:
    """A volume is seen if most of its slices are, because blank slices are alike in all volumes."""
    slices = Counter(sample.case.name for sample in samples)
    seen = Counter(sample.case.name for sample in samples if sample.digest in trained_on)
    return {group for group, count in seen.items() if 2 * count > slices[group]}
