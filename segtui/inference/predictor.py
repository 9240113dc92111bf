"""One face for every kind of model that needs no prompt. Torch loads only when one is opened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from segtui.data.classes import Class
from segtui.data.prediction import Prediction
from segtui.inference.frames import Frame
from segtui.inference.weights import check_model, description_of, find_weights, is_ultralytics
from segtui.models.kinds import QUERY_MODELS
from segtui.models.preprocessing import Preprocessing

if TYPE_CHECKING:
    import torch

Progress = Callable[[float], None]  # is told how many frames are done, counted from the one that was asked for


class Predictor(Protocol):
    classes: tuple[Class, ...]
    trained_on: frozenset[str]  # the digests of its training images, where those are known

    def predict(self, frame: Frame, *, confidence: bool = True, progress: Progress | None = None) -> Prediction:
        """The slices of a volume must come in order."""


def preprocessing_of(model: str, allow_unlike: bool = False) -> Preprocessing:
    """Without loading the model. For any but a checkpoint of `train`, it tells only which images are taken."""
    try:
        return replace(Preprocessing.from_json(description_of(model)["preprocessing"]), allow_unlike=allow_unlike)
    except (KeyError, TypeError, ValueError, AttributeError):  # another kind of model, or loading it says what is wrong
        return Preprocessing(allow_unlike=allow_unlike)


def open_predictor(
    model: str,
    device: torch.device,
    *,
    conf: float | None = None,
    allow_unlike: bool = False,
    gpu_bytes: float | None = None,
) -> Predictor:
    """`model` is an `AnyModel`. `conf` is the least score of the objects that it gives, and `gpu_bytes` a limit."""
    check_model(model)
    if (weights := find_weights(model, None)) and is_ultralytics(weights):
        from segtui.inference.yolo import YoloPredictor

        return YoloPredictor(weights, device, conf)
    from segtui.inference.semantic import SemanticPredictor
    from segtui.models.semantic.loading import load_semantic, published_config

    if (config := published_config(model)) and config.model_type in QUERY_MODELS:
        from segtui.inference.queries import QueryPredictor

        return QueryPredictor(model, config, device, conf)
    return SemanticPredictor(replace(load_semantic(model, device), gpu_bytes=gpu_bytes), allow_unlike, conf)
