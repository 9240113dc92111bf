"""Predictions in a folder of masks, or in one mask or stack."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from segtui.data.classes import Class, default_colour
from segtui.data.dataset import Dataset, Slice
from segtui.data.formats.class_files import OWN_FILE, read_class_file
from segtui.data.formats.folders import children
from segtui.data.images import is_predicted
from segtui.data.instances import Instances
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.predicted import PredictedMasks
from segtui.data.masks.coded import CodedMask, Marking
from segtui.data.masks.reading import read_coded
from segtui.data.prediction import Prediction
from segtui.data.rasters import Raster, list_rasters, open_raster
from segtui.data.rasters.header import Planes
from segtui.errors import InputError
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.class_match import match_model
from segtui.workloads.evaluate.file_names import NameMatch, match_names
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Source, Unusable, wrong_size


class MaskFiles(Source):
    def __init__(
        self, path: Path, dataset: Dataset, samples: Sequence[Slice], options: EvaluateOptions, report: Reporter
    ) -> None:
        self._folder, files = (path, list_rasters(path)) if path.is_dir() else (path.parent, [path])
        if not files:
            if inner := next(filter(is_predicted, children(path)), None):
                raise InputError(f"{path} holds no masks of its own.", f"Name one output of predict, such as {inner}.")
            found = next((file for file in path.glob("*.json") if file.name != OWN_FILE), None)
            advice = (
                f"If {found.name} is their COCO file, give that."
                if found
                else "Masks are PNG, TIFF, NIfTI, NRRD or MHA."
            )
            raise InputError(f"{path} holds no masks.", advice)
        names = [file.relative_to(self._folder).as_posix() for file in files]
        if path.is_file() and len({sample.path for sample in samples}) == 1:
            match = NameMatch({samples[0].path: path.name}, {}, {}, [], "")
        else:
            match = match_names(names, dataset, samples, options.name_suffix)
        if match.extra:
            report.warn("extra", f"These predictions are of no image, and are not scored: {some_names(match.extra)}.")
        if any(self._folder / match.names.get(one.path, "") == one.labels.path for one in samples):
            report.warn("own-labels", "The predictions are the label files themselves, so the scores mean nothing.")
        self._names, self.missing, self.advice = match.names, match.missing, match.advice
        self._mapping, self._match = dataset.mapping, None
        if own := own_classes(path):
            self._mapping, self._match = ClassMapping(own, {}), match_model(own, dataset, samples, options, report)
        elif options.class_map:
            advice = (
                f'Save them with the dataset\'s ids, or name them in {OWN_FILE}, as in {{"0": "sky", "1": "road"}}.'
            )
            raise InputError(f"class_map is set, but nothing in {self._folder} names the masks' classes.", advice)
        self.classes = self._match.classes if self._match else dataset.classes
        report.phase("check predictions")
        self._masks = PredictedMasks(self._mapping, self._markings(samples), options.palette)

    def _read(self, sample: Slice) -> CodedMask:
        try:
            planes: Planes = "auto" if sample.index is None else "slices"
            path, image = self._folder / self._names[sample.path], sample.raster
            raster = open_raster(path, planes=planes, slot="predicted").onto(image)
            if raster.header.series != image.header.series:
                raise Unusable(f"{path} has {raster.header.series} series, but {image.path} has {image.header.series}.")
            if image.series is not None:
                raster = open_raster(path, planes=planes, slot="predicted", series=image.series)
            _check_fit(raster, sample)
            return read_coded(raster, sample.index)
        except InputError as error:
            raise Unusable(error.message) from None

    def _markings(self, samples: Sequence[Slice]) -> Iterator[list[Marking]]:
        for sample in samples:
            if sample.path not in self.missing:
                with contextlib.suppress(Unusable):  # it is named when its turn comes
                    yield list(self._read(sample).markings.values())

    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        coded = self._read(sample)
        labels, strangers = self._masks.read(coded)
        objects = self._objects(coded.codes, labels) if self._mapping.numbers_objects else None
        labels = self._match.translated(labels) if self._match else labels
        return Prediction(labels, instances=objects), strangers

    def _objects(self, codes: np.ndarray, labels: np.ndarray) -> Instances:
        """Where the labels number their objects, the predictions may too. Black-and-white masks do not."""
        objects = Instances.of_labels(codes, dict.fromkeys(np.unique(codes[labels == 1]).tolist(), 1))
        self.has_objects |= len(objects) > 1
        return objects


def own_classes(masks: Path) -> tuple[Class, ...]:
    """What the masks' values stand for, if a file beside them says, as `predict` leaves one."""
    path = (masks if masks.is_dir() else masks.parent) / OWN_FILE
    table = read_class_file(path) if path.is_file() else None
    entries = table.entries if table else ()
    return tuple(Class(one.id, one.name, one.colour or default_colour(one.id), one.regions) for one in entries)


def _check_fit(raster: Raster, sample: Slice) -> None:
    image = sample.raster
    if raster.shape != image.shape:
        raise wrong_size(raster.path, raster.shape, sample)
    if raster.slices != image.slices:
        raise Unusable(f"{raster.path} has {raster.slices} slices, but {sample.case.name} has {image.slices}.")
    if difference := image.grid_difference(raster):
        raise Unusable(f"{raster.path} does not lie on the grid of {sample.case.name}: it has {difference}.")
