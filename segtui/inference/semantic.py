"""A semantic model as a `Predictor`. One of volumes labels a whole volume at once, and then hands out its slices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from segtui.data.prediction import USUAL_CONF, Prediction
from segtui.data.volume import Grid, Volume
from segtui.inference.batches import GPU_PIXELS, pixels_together, predict_together
from segtui.inference.frames import Frame
from segtui.inference.pixels import as_reader
from segtui.inference.tiling import OnOutputs, Tiles
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place


class SemanticPredictor:
    def __init__(self, model: SemanticModel, allow_unlike: bool = False, conf: float | None = None) -> None:
        self.model, self.classes, self.trained_on = model, model.objective.classes, model.trained_on
        self._allow_unlike, self._conf = allow_unlike, USUAL_CONF if conf is None else conf
        self._volumes: list[Volume] = []  # of the latest file
        self._held: tuple[Volume, _Slices] | None = None
        self._foreseen: dict[int, tuple[Frame, Prediction]] = {}  # by the id of the frame

    def share_of_batch(self, frame: Frame) -> float | None:
        """None for a frame that is to be predicted alone."""
        most, steps = pixels_together(self.model), self.model.preprocessing
        if not most or steps.grid or (pixels := steps.held_pixels(frame.shape)) > GPU_PIXELS:
            return None
        return pixels / most

    def foresee(self, frames: Sequence[Frame]) -> None:
        """Predicts these together, for the calls of `predict` that follow."""
        self._foreseen = {}
        found = predict_together([Tiles(self.model, one.read, one.shape, one.intensity) for one in frames])
        self._foreseen = {id(frame): (frame, one) for frame, one in zip(frames, found, strict=True)}

    def predict(
        self, frame: Frame, *, confidence: bool = True, progress: Callable[[float], None] | None = None
    ) -> Prediction:
        if foreseen := self._foreseen.pop(id(frame), None):
            return foreseen[1].above(self._conf)
        if (grid := self.model.preprocessing.grid) is None or len(frame.shape) == 3:
            tiles = Tiles(self.model, frame.read, frame.shape, frame.intensity)
            return tiles.predict(confidence, _counting(progress, frame.shape)).above(self._conf)
        if frame.raster is None:  # a flat image is a volume of one slice
            tiles = Tiles(self.model, *as_reader(frame.read((0, 0, *frame.shape))[None], None), frame.intensity)
            return _Slices(tiles.predict(confidence).above(self._conf), lambda values: values)[0]
        volume, found = self._of_volume(grid, frame, confidence, progress)
        self._held = None if frame.slice == volume.slices[-1] else (volume, found)
        return found[frame.slice - volume.slices.start]

    def _of_volume(
        self, grid: Grid, frame: Frame, confidence: bool, progress: Callable[[float], None] | None
    ) -> tuple[Volume, _Slices]:
        assert frame.raster
        if self._held and self._held[0].raster is frame.raster and frame.slice in self._held[0].slices[1:]:
            return self._held
        self._held = None
        if not self._volumes or self._volumes[0].raster is not frame.raster:
            self._volumes = grid.volumes(frame.raster, self._allow_unlike)
        volume, scaling = self._volumes[frame.slice // len(self._volumes[0].slices)], self.model.preprocessing.intensity
        intensity = scaling.for_showing(frame.raster) if self._allow_unlike else scaling.for_raster(frame.raster)
        tiles = Tiles(self.model, volume.read, volume.shape, intensity, volume.spacing)
        found = tiles.predict(confidence, _counting(progress, frame.shape)).above(self._conf)
        return volume, _Slices(found, volume.to_stored)


def _counting(progress: Callable[[float], None] | None, shape: tuple[int, ...]) -> OnOutputs | None:
    done = 0

    def count(place: Place, outputs: torch.Tensor) -> None:
        nonlocal done
        done += outputs[0].numel()
        assert progress
        progress(done / (shape[-2] * shape[-1]))

    return count if progress else None


class _Slices:
    """A volume's prediction, for each slice that its file stores."""

    def __init__(self, found: Prediction, to_stored: Callable[[np.ndarray], np.ndarray]) -> None:
        self._found, self._to_stored = found, to_stored
        self._cuts = None if found.instances is None else found.instances.cuts(to_stored)

    def __getitem__(self, index: int) -> Prediction:
        found, objects = self._found, self._cuts[index] if self._cuts else None
        labels = self._to_stored(found.labels)[index].copy()
        if found.confidence is None:
            return Prediction(labels, None, found.uncertainty, objects)
        confidence = self._to_stored(found.confidence)[index].copy()
        return Prediction(labels, confidence, max(1 - float(torch.from_numpy(confidence).float().mean()), 0.0), objects)
