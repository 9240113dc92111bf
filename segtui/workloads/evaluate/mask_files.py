"""Predictions in masks whose values are classes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from segtui.data.classes import Class, default_colour
from segtui.data.dataset import Dataset, Slice
from segtui.data.formats.class_files import OWN_FILE, read_class_file
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.predicted import PredictedMasks
from segtui.data.prediction import Prediction
from segtui.errors import InputError
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.mask_folder import MaskFolder
from segtui.workloads.evaluate.model_classes import match_model
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Source


class MaskFiles(Source):
    def __init__(
        self,
        files: MaskFolder,
        own: tuple[Class, ...],
        dataset: Dataset,
        samples: Sequence[Slice],
        options: EvaluateOptions,
        report: Reporter,
    ) -> None:
        """`own` are the classes that the masks' folder names, if it does."""
        self._files, self.missing, self.advice = files, files.missing, files.advice
        mapping, self._match = dataset.mapping, None
        if own:
            mapping, self._match = ClassMapping(own, {}), match_model(own, dataset, samples, options, report)
        elif options.class_map:
            advice = (
                f'Save them with the dataset\'s ids, or name them in {OWN_FILE}, as in {{"0": "sky", "1": "road"}}.'
            )
            raise InputError(f"class_map is set, but nothing in {files.folder} names the masks' classes.", advice)
        self.classes = self._match.classes if self._match else dataset.classes
        self._masks = PredictedMasks(mapping, files.markings.values(), options.palette)

    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        labels, strangers = self._masks.read(self._files.read(sample))
        return Prediction(self._match.translated(labels) if self._match else labels), strangers


def own_classes(masks: Path) -> tuple[Class, ...]:
    """What the masks' values stand for, if a file beside them says, as `predict` leaves one."""
    path = (masks if masks.is_dir() else masks.parent) / OWN_FILE
    table = read_class_file(path) if path.is_file() else None
    entries = table.entries if table else ()
    return tuple(Class(one.id, one.name, one.colour or default_colour(one.id), one.regions) for one in entries)
