"""One face for every kind of model that needs no prompt. Torch loads only when one is opened."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from segtui.data.classes import Class
from segtui.inference.prediction import Pixels, Prediction
from segtui.inference.weights import check_model, description_of, find_weights, is_ultralytics
from segtui.models.preprocessing import Preprocessing

if TYPE_CHECKING:
    import torch

    from segtui.models.semantic.model import SemanticModel


class Predictor(Protocol):
    classes: tuple[Class, ...]
    trained_on: frozenset[str]  # the digests of its training images, where those are known

    def predict(self, raw: Pixels, shape: tuple[int, int] | None = None, *, confidence: bool = True) -> Prediction:
        """`raw` is [H, W, bands] in the file's own type, or a reader of windows of an image of this `shape`."""


class SemanticPredictor:
    def __init__(self, model: SemanticModel) -> None:
        self.model, self.classes, self.trained_on = model, model.objective.classes, model.trained_on

    def predict(self, raw: Pixels, shape: tuple[int, int] | None = None, *, confidence: bool = True) -> Prediction:
        from segtui.inference.tiling import predict

        return predict(self.model, raw, shape, confidence=confidence)


def preprocessing_of(model: str, allow_unlike: bool = False) -> Preprocessing:
    """Without loading the model. For any but a checkpoint of `train`, it tells only which images are taken."""
    try:
        return replace(Preprocessing.from_json(description_of(model)["preprocessing"]), allow_unlike=allow_unlike)
    except (KeyError, TypeError, ValueError, AttributeError):  # another kind of model, or loading it says what is wrong
        return Preprocessing(allow_unlike=allow_unlike)


def open_predictor(model: str, device: torch.device, *, conf: float | None = None) -> Predictor:
    """`model` is an `AnyModel`. `conf` is the least score of a YOLO model's objects."""
    check_model(model)
    if (weights := find_weights(model, None)) and is_ultralytics(weights):
        from segtui.inference.yolo import YoloPredictor

        return YoloPredictor(weights, device, conf)
    from segtui.models.semantic.loading import load_semantic

    return SemanticPredictor(load_semantic(model, device))
