"""Predictions in masks whose values number objects, as Cellpose and StarDist save them. They carry no classes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segtui.data.classes import IGNORE, Class, default_colour
from segtui.data.dataset import Case, Dataset, Slice
from segtui.data.instances import Instances
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.class_match import ClassMatch
from segtui.data.labels.predicted import PredictedMasks
from segtui.data.masks.coded import CodedMask, Marking, is_blank
from segtui.data.prediction import Prediction
from segtui.errors import InputError
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.mask_folder import MaskFolder
from segtui.workloads.evaluate.source import Source

_BINARY = (Class(0, "background", default_colour(0)), Class(1, "object", default_colour(1)))
_FEW = 2  # values beyond the classes that may yet be classes: of borders, say, or of something unlabelled
_WINDOW = 2048  # the side of the part of a mask in which pieces are counted


class LabelImages(Source):
    """Where the labels have several classes of objects, they are all read as one."""

    has_objects = True

    def __init__(self, files: MaskFolder, dataset: Dataset, report: Reporter) -> None:
        self._files, self.missing, self.advice = files, files.missing, files.advice
        self._masks = PredictedMasks(ClassMapping(_BINARY, {}, numbers_objects=True), files.markings.values())
        mapping, self._as_one = dataset.mapping, None
        things = [one.id for one in dataset.classes if mapping.is_object(one.id)]
        if len(things) == len(mapping.backgrounds) == 1:
            self._match = ClassMatch(dataset.classes, {0: min(mapping.backgrounds), 1: things[0]}, (), ())
        else:
            self._match = ClassMatch(_BINARY, {0: 0, 1: 1}, (), ())
            self._as_one = ClassMatch(_BINARY, {one.id: int(one.id in things) for one in dataset.classes}, (), ())
            report.results(classes_merged=len(things))
            report.warn(
                "no-classes",
                f"The predictions number their objects and give them no class, so the labels' {len(things)} classes "
                "are scored as one.",
            )
        self.classes = self._match.classes

    def true_labels(self, sample: Slice) -> np.ndarray:
        return self._as_one.translated(sample.read_labels()) if self._as_one else sample.read_labels()

    def true_instances(self, sample: Slice) -> Instances | None:
        true = sample.read_instances()
        return replace(true, class_ids=np.ones_like(true.class_ids)) if true and self._as_one else true

    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        coded = self._files.read(sample)
        ids, strangers = self._masks.ids(coded)
        ids = {code: self._match.ids.get(one, IGNORE) for code, one in ids.items()}
        objects = coded.instances({code: one for code, one in ids.items() if one == self._match.ids[1]})
        return Prediction(coded.translated(ids, np.int16), instances=objects), strangers


def numbers_objects(files: MaskFolder, dataset: Dataset) -> bool:
    """Whether the values of masks that do not say so themselves are objects, and not classes."""
    if files.by_cellpose:
        return True
    by_case, mapping = defaultdict[Case, set[Marking]](set), dataset.mapping
    for sample, markings in files.markings.items():
        by_case[sample.case].update(one for one in markings if not is_blank(one) and one.name is None)
    most = max(map(len, by_case.values()), default=0)
    if most < 2 or mapping.numbers_objects:
        return most >= 2
    fullest = max(files.markings, key=lambda sample: len(files.markings[sample]))
    if (true := fullest.read_instances()) is None:
        return False
    values = {case: {one.value for one in markings} for case, markings in by_case.items() if markings}
    counted = all(own == set(range(1, len(own) + 1)) for own in values.values())
    classes = sum(mapping.is_object(one.id) for one in dataset.classes)
    if most > classes + _FEW:
        return counted or (any(map(is_blank, files.markings[fullest])) and _are_whole(files.read(fullest)))
    if most > classes:
        return counted and len(true) > classes and _are_whole(files.read(fullest))
    unlike = sum(not own <= case.pixels.keys() for case, own in values.items())
    if counted and most > 2 and 2 * unlike > len(values) and _are_whole(files.read(fullest)):
        raise InputError(
            f"The values in {files.folder} count up from 1 as the numbers of objects do, but each is a class id too.",
            "Set predicted_values=objects or predicted_values=classes.",
        )
    return False


def _are_whole(coded: CodedMask) -> bool:
    """Whether most values mark one connected piece each."""
    from skimage.measure import label  # slow to import

    numbers = {code: 0 if is_blank(marking) else code + 1 for code, marking in coded.markings.items()}
    top, left = (max((side - _WINDOW) // 2, 0) for side in coded.codes.shape)
    part = coded.translated(numbers, np.int32, (top, left, _WINDOW, _WINDOW))
    return bool(label(part).max() <= 1.5 * np.count_nonzero(np.unique(part)))
