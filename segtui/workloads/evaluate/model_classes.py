"""Matches a model's classes to those of the dataset, and says what is left over on either side."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from segtui.data.classes import Class, is_background
from segtui.data.dataset import Dataset, Slice
from segtui.data.labels.class_match import MOST_NAMED, ClassMatch, is_numbered, listed, match_classes
from segtui.errors import InputError
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.options import EvaluateOptions


def match_model(
    predicted: Sequence[Class], dataset: Dataset, samples: Sequence[Slice], options: EvaluateOptions, report: Reporter
) -> ClassMatch:
    """For all the classes that a model can predict. A labelled class that it lacks is an error, unless allowed."""
    match = match_classes(predicted, dataset.classes, options.class_pairs)
    unmatched = {number for sample in samples for number in sample.pixels} - set(match.ids.values())
    notes = []
    if lacking := [one for one in match.classes if one.id in unmatched]:
        message = f"The model has no class for the labels' {listed(lacking)}."
        if options.unmatched == "stop":
            ids = ",".join(map(str, [*options.ignore, *(one.id for one in lacking[:MOST_NAMED])]))
            raise InputError(
                f"{message} Its classes are {listed(predicted)}.",
                f"Pair them with class_map=PREDICTED=LABELLED, leave them out with ignore={ids}, or count them as "
                "missed with unmatched=wrong.",
            )
        notes.append(f"{message} Their pixels count as missed.")
    match = _with_unlabelled(match, dataset.classes, options.ignore)
    if match.foreign:
        notes.append(f"The labels have no class for the model's {listed(match.foreign)}. Such pixels count as wrong.")
    report.warn("model-classes", " ".join([*match.notes, *notes]))
    return match


def _with_unlabelled(match: ClassMatch, labelled: Sequence[Class], ignored: Collection[object]) -> ClassMatch:
    """Masks without names tell only of the values that they hold, so the model's other ids are classes too."""
    if not all(is_numbered(one.name) or is_background(one.name) for one in labelled):
        return match
    added = [one for one in match.foreign if one.id not in {*ignored, *(one.id for one in labelled)}]
    note = f"The model also predicts {listed(added)}, which no label has: check that it is meant for this dataset."
    return ClassMatch(
        tuple(sorted((*match.classes, *added), key=lambda one: one.id)),
        {**match.ids, **{one.id: one.id for one in added}},
        [one for one in match.foreign if one not in added],
        [*match.notes, note] if added else match.notes,
    )
