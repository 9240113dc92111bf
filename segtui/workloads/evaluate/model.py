"""Predictions that a model makes now."""

from __future__ import annotations

from collections.abc import Sequence

from segtui.data.dataset import Slice
from segtui.data.labels.class_match import ClassMatch
from segtui.data.prediction import Prediction
from segtui.data.rasters.intensity import Intensity
from segtui.inference.frames import Frame
from segtui.inference.predictor import Predictor
from segtui.workloads.evaluate.source import Source


class ModelSource(Source):
    def __init__(self, predictor: Predictor, intensity: Intensity, match: ClassMatch, min_score: float) -> None:
        self.classes = match.classes
        self._predictor, self._intensity, self._match, self._min_score = predictor, intensity, match, min_score

    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        intensity = self._intensity.for_raster(sample.raster)
        frame = Frame(sample.index, sample.shape, sample.read_raw, intensity, sample.raster, sample.index or 0)
        prediction, objects = self._predictor.predict(frame), None
        if (found := prediction.instances) is not None:
            self.has_objects, objects = True, self._match.objects(found)
            # A class map without a confidence of its own was painted from the objects, the doubtful ones too.
            if prediction.confidence is None and found.scores is not None and (found.scores < self._min_score).any():
                prediction = Prediction.of_instances(found.take(found.scores >= self._min_score))
        return Prediction(self._match.translated(prediction.labels), prediction.confidence, instances=objects), ()
