"""A YOLO segmentation model, with its classes. Loading a `.pt` file runs its code."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from segtui.data.classes import Class, default_colour
from segtui.data.instances import Instances
from segtui.data.prediction import USUAL_CONF, Prediction
from segtui.data.rasters.header import strips
from segtui.data.rasters.intensity import Intensity
from segtui.data.rle import RunMask
from segtui.inference.frames import Frame
from segtui.inference.pixels import reduced_photo
from segtui.models.yolo.library import load_segmentation_model

# ultralytics holds every object's mask at the size of the image that it is given, and the network sees far less.
MOST_PIXELS, MASKS_AT_ONCE = 2_100_000, 64
MAX_DET = 1_000_000  # more than any network has places for. ultralytics would stop at 300, without a word.


class YoloPredictor:
    """Objects of YOLO's class k have the id k + 1, and 0 is the background. A semantic model keeps its ids."""

    trained_on: frozenset[str] = frozenset()

    def __init__(self, weights: Path, device: torch.device, conf: float | None = None) -> None:
        self._model = load_segmentation_model(weights)
        names = [str(name) for _, name in sorted(self._model.names.items())]
        if self._model.task == "segment" or len(names) == 1:
            names.insert(0, "background")
        self.classes = tuple(Class(number, name, default_colour(number)) for number, name in enumerate(names))
        self._arguments = {"conf": USUAL_CONF if conf is None else conf, "device": device}
        self._arguments |= {"retina_masks": True, "max_det": MAX_DET, "verbose": False, "save": False}
        if self._model.task == "segment":
            self._arguments["predictor"] = _in_parts(self._model.task_map["segment"]["predictor"])

    @torch.inference_mode()
    def predict(self, frame: Frame, *, confidence: bool = True, progress: object = None) -> Prediction:
        (photo, step), shape = reduced_photo(frame.read, frame.shape, Intensity(), MOST_PIXELS), frame.shape
        result = self._model.predict(source=np.ascontiguousarray(photo[..., ::-1]), **self._arguments)[0]
        if self._model.task == "segment":
            parts = (_instances(part, step, shape) for part in result.parts)
            return Prediction.of_instances(Instances.joined(parts, shape))
        small, labels = result.semantic_mask.data.cpu().numpy(), np.empty(shape, np.int16)
        for rows in strips(shape):
            labels[rows] = small[np.arange(rows.start, rows.stop) // step][:, np.arange(shape[1]) // step]
        return Prediction(labels)


def _in_parts(predictor: Any) -> type:
    class InParts(predictor):
        """Its result has no objects of its own. `parts` makes results with a few each, as they are asked for."""

        def construct_result(self, found: torch.Tensor, *others: Any) -> Any:
            construct = super().construct_result
            result = construct(found[:0], *others)
            result.parts = (construct(part, *others) for part in found.split(MASKS_AT_ONCE))
            return result

    return InParts


def _instances(result: Any, step: int, shape: tuple[int, int]) -> Instances:
    if result.masks is None:
        return Instances.joined([], shape)
    masks = [_enlarged(pixels > 0, step, shape) for pixels in result.masks.data.cpu().numpy()]
    found = Instances.of_masks(masks, shape, (result.boxes.cls + 1).tolist(), result.boxes.conf.tolist())
    return found.take(found.areas > 0)


def _enlarged(pixels: np.ndarray, step: int, shape: tuple[int, int]) -> RunMask:
    rows, columns = np.flatnonzero(pixels.any(1)), np.flatnonzero(pixels.any(0))
    if not len(rows):
        return RunMask(rows, shape)
    top, left = max(rows[0] - 1, 0), max(columns[0] - 1, 0)
    box = pixels[top : rows[-1] + 2, left : columns[-1] + 2]
    if step > 1:
        size = (box.shape[1] * step, box.shape[0] * step)
        box = np.asarray(Image.fromarray(box * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)) > 127
    top, left = top * step, left * step
    return RunMask.from_array(box[: shape[0] - top, : shape[1] - left], (top, left), shape)
