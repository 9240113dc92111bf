"""Which cases are held out. They stay the same as datasets and rounds are added, so that scores compare."""

from __future__ import annotations

from collections.abc import Sequence

from segtui.data.dataset import Case, Dataset, hold_out
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.train.earlier import Earlier


def divide(
    dataset: Dataset, share: float, seed: int, earlier: Earlier | None, report: Reporter
) -> tuple[list[Case], list[Case]]:
    """The cases to train on, and those to score on."""
    first = dataset.first or dataset.splits
    before = (earlier.held_out if earlier else None) or frozenset()
    if is_kept := any(case.digest in before for case in dataset.cases):
        names = {case.name for case in dataset.train if case.digest in before}
    else:
        names = set() if first.get("val") else {case.name for case in _draw(dataset, share, seed, earlier)}
    val = [*(case for case in dataset.train if case.name in names), *dataset.val]
    train = [case for case in dataset.train if case.name not in names]

    # The first dataset's own division stands, as it does when that is trained on alone.
    settled = {case.digest for case in first["train"] if first.get("val") or not is_kept}
    new = [case for case in train if case.digest not in settled and not (earlier and earlier.has_learnt(case))]
    if left_out := _related(new, val, dataset):
        report.warn(
            "held-out-groups",
            f"New images that are left out, as they share a patient, a video or a picture with held-out ones: "
            f"{some_names([case.name for case in left_out])}. If they only share a name, set group_by=none.",
        )
        names = {case.name for case in left_out}
        train = [case for case in train if case.name not in names]
    if names := {case.name for case in val if case.is_relabelled}:
        message = f"Held-out images whose labels are a later dataset's: {some_names(sorted(names))}."
        report.warn("held-out-labels", f"{message} The scores compare only with those on the same labels.")
    return train, _unlearnt(val, earlier, share, report) if earlier else val


def _draw(dataset: Dataset, share: float, seed: int, earlier: Earlier | None) -> list[Case]:
    """From the first dataset as if it were alone, unless that is too small or the model has learnt from it."""
    first = (dataset.first or dataset.splits)["train"]
    if earlier and earlier.held_out is None:  # an older checkpoint's seed draws again what it held out
        drawn = must_be_new = hold_out(first, share, earlier.training.get("seed", seed))[1]
    else:
        drawn, must_be_new = hold_out(first, share, seed)[1], first
    if drawn and not (earlier and any(map(earlier.has_learnt, must_be_new))):
        return drawn
    if dataset.val:
        return []
    if earlier is None:
        return hold_out(dataset.train, share, seed)[1]
    learnt = {case.group for case in dataset.train if earlier.has_learnt(case)}
    unseen = [case for case in dataset.train if case.group not in learnt]
    return hold_out(unseen, share, seed)[1] if share * len({case.group for case in dataset.train}) >= 1 else []


def _related(new: Sequence[Case], val: Sequence[Case], dataset: Dataset) -> list[Case]:
    """Those that would flatter the score. A group that the first dataset itself splits has nothing left to protect."""
    first = dataset.first or dataset.splits
    split_anyway = {case.group for case in first["train"]} & {case.group for case in first.get("val", ())}
    unguarded = {case.digest for case in first.get("val", ()) if case.group in split_anyway}
    groups = {case.group for case in val if case.digest not in unguarded}
    copies = {name for one in dataset.copies if "val" in one.splits for split, name in one.members if split == "train"}
    return [case for case in new if case.group in groups or case.name in copies]


def _unlearnt(val: Sequence[Case], earlier: Earlier, share: float, report: Reporter) -> list[Case]:
    if learnt := [case.name for case in val if earlier.has_learnt(case)]:
        message = f"Held-out images that are not scored, as an earlier round trained on them: {some_names(learnt)}."
        report.warn("learnt-before", message)
    kept = [case for case in val if not earlier.has_learnt(case)]
    if share and not kept:
        message = "Too few images are new to the model for any to be held out, so there is no score."
        report.warn("no-validation", f"{message} Set val_data to get one.")
    elif earlier.held_out and earlier.held_out != {case.digest for case in kept}:
        message = "The held-out images are not the same as in the round before, so the scores do not compare."
        report.warn("other-held-out", f"{message} Run `segtui evaluate` with both models on one dataset.")
    return kept
