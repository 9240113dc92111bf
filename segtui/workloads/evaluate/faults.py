"""What is wrong with the predictions, gathered over all images so that one message names it all."""

from __future__ import annotations

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset import Slice
from segtui.data.instances import Instances
from segtui.data.labels.class_match import listed
from segtui.data.prediction import Prediction
from segtui.errors import InputError
from segtui.metrics.confusion import Confusion
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Source, Unusable

MOST_SHOWN = 6
SAME_REGION_IOU = 0.5


class Faults:
    def __init__(self, source: Source, options: EvaluateOptions) -> None:
        """Stops at once if it is already known that the run will."""
        self._source, self._options = source, options
        self._unusable = dict(source.missing)
        self._strangers: dict[str, str] = {}  # each value that is no class, and the first image that has it
        for reason in dict.fromkeys(self._unusable.values()):
            print(reason)
        if self._unusable and options.unusable == "stop":
            self._stop()

    def predict(self, sample: Slice, truth: np.ndarray) -> Prediction | None:
        """None for an image that is not to be scored."""
        if sample.path not in self._source.missing:
            try:
                predicted, strangers = self._source.predict(sample)
            except Unusable as error:
                if self._unusable.setdefault(sample.path, reason := str(error)) is reason:
                    print(reason)
            else:
                # A mask may hold anything where nothing is scored.
                if strangers and (predicted.instances or ((predicted.labels == IGNORE) & (truth != IGNORE)).any()):
                    self._strangers = dict.fromkeys(strangers, sample.name) | self._strangers
                return predicted
        if self._options.unusable == "wrong":
            return Prediction(np.full(sample.shape, IGNORE, np.int16), instances=Instances.of_masks([], sample.shape))
        return None

    def settle(self, report: Reporter) -> None:
        """Stops the run, or warns, as the options say."""
        if self._unusable:
            if self._options.unusable == "stop":
                self._stop()
            fate = "count as wholly wrong" if self._options.unusable == "wrong" else "are left out of every score"
            report.warn("unusable", f"{self._described()} These {fate}.")
            report.results(unusable=len(self._unusable))
        if self._strangers:
            found = some_names([f"{value} (in {image})" for value, image in self._strangers.items()], MOST_SHOWN)
            message = f"The predictions hold what is no class of the dataset: {found}."
            if self._options.unmatched == "stop":
                raise InputError(
                    f"{message} Its classes are {listed(self._source.classes)}.",
                    "Save them with the dataset's ids or colours, name the missing classes with classes, pair names "
                    "with class_map, or count such pixels as wrong with unmatched=wrong. If the values number "
                    "objects, set predicted_values=objects.",
                )
            report.warn("no-class", f"{message} Such pixels count as wrong.")

    def _described(self) -> str:
        reasons, count = list(dict.fromkeys(self._unusable.values())), len(self._unusable)
        more = f" The log names {len(reasons) - MOST_SHOWN:,} more." if len(reasons) > MOST_SHOWN else ""
        start = "One image has" if count == 1 else f"{count:,} images have"
        return f"{start} no usable prediction. {' '.join(reasons[:MOST_SHOWN])}{more}"

    def _stop(self) -> None:
        advice = self._source.advice if self._source.missing else "Save each prediction at the full size of its image."
        raise InputError(
            self._described(), f"{advice} Or set unusable=wrong to count them as wrong, or unusable=skip to go without."
        )


def warn_of_other_ids(confusion: Confusion, report: Reporter) -> None:
    """A program that numbers the classes in its own way may still write only values that are classes."""
    matrix, names = confusion.matrix, [*confusion.names, "no class"]
    ious = matrix / np.maximum(matrix.sum(1)[:, None] + matrix.sum(0) - matrix, 1)
    parts = [one.regions or one.id for one in confusion.classes]  # those of the same regions are scored as one
    ious[:, :-1][np.array([[ours == theirs for theirs in parts] for ours in parts])] = 0
    if pairs := [f"{names[true]} as {names[found]}" for true, found in np.argwhere(ious > SAME_REGION_IOU)]:
        report.warn(
            "other-ids",
            f"Whole classes are predicted as others: {some_names(pairs, MOST_SHOWN)}. If the predictions number the "
            "classes in another way, these scores are wrong: name their ids in a classes.json beside the masks, or "
            "in the COCO file's categories.",
        )
