"""Predictions that a model makes now, and what its training run says about how to read the labels."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from segtui.config.describe import as_typed
from segtui.config.labels import LabelOptions
from segtui.data.classes import Class
from segtui.data.dataset import Sample
from segtui.inference.prediction import Prediction
from segtui.inference.predictor import Predictor
from segtui.metrics.average_precision import MaskObject
from segtui.record.files import read_json
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.class_match import ClassMatch
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Predicted

LEAST_SCORE = 0.05  # of the objects that a model is asked for, as AP rewards doubtful ones too
_FOLDERS = ("images", "masks", "val_data", "val_images", "val_masks")


class ModelSource:
    def __init__(self, predictor: Predictor, match: ClassMatch, min_score: float) -> None:
        self.classes, self.has_objects = match.classes, False
        self.missing: Mapping[Path, str] = {}
        self.advice = ""
        self._predictor, self._match, self._min_score = predictor, match, min_score

    def predict(self, sample: Sample) -> Predicted:
        prediction, objects, ids = self._predictor.predict(sample.read_raw, sample.shape), None, self._match.ids
        if (instances := prediction.instances) is not None:
            self.has_objects = True
            objects = [
                MaskObject(ids[one.class_id], one.mask.to_coco()["segmentation"], one.mask.score)
                for one in instances
                if one.class_id in ids
            ]
            sure = [one for one in instances if one.mask.score >= self._min_score]
            prediction = Prediction.of_instances(sure, sample.shape)
        return Predicted(self._match.translated(prediction.labels), prediction.confidence, objects)


def as_trained(options: EvaluateOptions, report: Reporter) -> tuple[EvaluateOptions, list[Class]]:
    """The options, with those not given taken from the model's training, and the classes that its checkpoint lists.

    Class names and folders hold only for the data that it was trained on: on other data they would hide a mismatch.
    """
    checkpoint = Path(options.model or "")
    stored = (read_json(checkpoint / "segtui.json") if checkpoint.is_absolute() else None) or {}
    try:
        known = [Class(one["id"], one["name"], tuple(one["colour"])) for one in stored["classes"]]
    except (KeyError, TypeError):  # another kind of model, or a damaged checkpoint, which loading it will report
        return options, []
    labels, run = (
        stored.get("labels") or {},
        (read_json(checkpoint.parent.parent / "spec.json") or {}).get("options", {}),
    )
    given, trained = (options.data or options.images), run.get("data") or run.get("images")
    if given and trained and given == Path(trained):
        taken = labels | {name: run.get(name) for name in _FOLDERS}
    elif given and any(path and given.is_relative_to(path) for path in (trained, run.get("val_data"))):
        taken = labels
    else:
        taken = {"ignore": labels.get("ignore")}
    defaults = {name: field.default for name, field in LabelOptions.model_fields.items()}
    if any(getattr(options, name) for name in _FOLDERS if name.startswith("val_")):
        taken = {name: value for name, value in taken.items() if not name.startswith("val_")}
    taken = {
        name: value
        for name, value in taken.items()
        if options.as_trained and value and name in defaults and getattr(options, name) == defaults[name] != value
    }
    if taken:
        report.results(as_trained=" ".join(f"{name}={as_typed(value)}" for name, value in taken.items()))
    return options.model_copy(update=taken | {name: Path(taken[name]) for name in _FOLDERS if name in taken}), known
