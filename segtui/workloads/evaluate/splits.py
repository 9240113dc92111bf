"""Which images are scored, and which of them the model has trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from segtui.data.dataset import Dataset, Slice, slices_of
from segtui.data.images import is_predicted
from segtui.errors import InputError
from segtui.inference.items.receipts import Receipt
from segtui.inference.weights import description_of, model_digest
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
    seen = seen_cases(dataset, samples, trained_on)
    if not (unseen := [sample for sample in samples if sample.case.name not in seen]):
        raise InputError("split is unseen, but the model trained on all of these images.", "Give other data.")
    return name, unseen


def seen_cases(dataset: Dataset, samples: Sequence[Slice], trained_on: Collection[str]) -> set[str]:
    """The names of the cases that the model trained on, and of the rest of their groups if the data has no splits.

    Blank slices are alike in all patients. So a volume counts only if most of its slices were trained on, and an image
    of one class says nothing of the rest of its group.
    """
    slices = Counter(sample.case for sample in samples)
    seen = Counter(sample.case for sample in samples if sample.digest in trained_on)
    groups = {case.group for case, count in seen.items() if 2 * count > slices[case] and len(case.pixels) > 1}
    groups = set() if len(dataset.splits) > 1 else groups
    return {case.name for case, count in slices.items() if case.group in groups or 2 * seen[case] > count}


def trained_on_by_receipts(predictions: Path) -> frozenset[str]:
    """The digests of that model's training images, where it is still at hand. Refuses the masks of two models."""
    if (output := next(filter(is_predicted, (predictions, *predictions.parents)), None)) is None:
        return frozenset()
    made_by = {}
    for receipt in Receipt.of_every_item(output):
        if header := receipt.header():
            in_coco = predictions.suffix.lower() == ".json" and "coco" in header["formats"]
            if in_coco or any(path.is_relative_to(predictions) and path.exists() for path in receipt.paths(header)):
                made_by[header["settings"]["model"], header["settings"].get("input")] = header
    if len(made_by) > 1:
        first, second, *_ = (f"{header['source']} by {header['model']} ({key[0]})" for key, header in made_by.items())
        raise InputError(
            f"The receipts in {output} name {len(made_by)} models, so one score would be neither's: {first}, {second}.",
            "Run predict on all the images with overwrite=true, or give each model an output of its own.",
        )
    for (digest, _), header in made_by.items():
        if (stored := description_of(header["model"])) and model_digest(header["model"]) == digest:
            return frozenset(stored.get("trained_on", ()))
    return frozenset()
