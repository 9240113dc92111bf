"""`segtui.load_model`: the masks of `segtui predict`, in Python."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from segtui.config.device import parse_device
from segtui.config.models import parse_model
from segtui.data.classes import Class
from segtui.data.prediction import Prediction
from segtui.errors import InputError
from segtui.inference.frames import Frame, Source
from segtui.inference.outputs.objects import ObjectCollector, Objects
from segtui.inference.outputs.sizes import Sizes
from segtui.inference.pixels import as_reader
from segtui.inference.predictor import open_predictor, preprocessing_of
from segtui.models.preprocessing import every_few
from segtui.worker.device import select_device

Given = str | os.PathLike[str] | np.ndarray | Image.Image


class Model:
    """An image is a path, a Pillow image, or an array [H, W] or [H, W, bands] in the type that its file would have.

    For a model of volumes, an array may also be [D, H, W] or [D, H, W, bands].
    """

    def __init__(self, name: str, device: str, allow_unlike: bool = False) -> None:
        self._expected = preprocessing_of(name, allow_unlike)
        self._predictor = open_predictor(name, select_device(parse_device(device)), allow_unlike=allow_unlike)
        self.classes: tuple[Class, ...] = self._predictor.classes

    def predict(self, image: Given) -> np.ndarray:
        """int16 class ids: [H, W], or [frames, H, W] for the path of a stack or a clip."""
        maps, single = [], True
        for frame in self._frames(image):
            labels = self._predictor.predict(frame, confidence=False).labels
            maps.append(labels.astype(np.int16, copy=False))
            single = frame.index is None
        if len({one.shape for one in maps}) > 1:
            raise InputError(f"The frames of {image} differ in size.", "Take them one by one with predictions().")
        return maps[0] if single else np.stack(maps)

    __call__ = predict

    def predictions(self, image: Given) -> Iterator[Prediction]:
        """Each frame's `labels`, with its `confidence`, `uncertainty` and `instances` where the model has them."""
        return (self._predictor.predict(frame) for frame in self._frames(image))

    def objects(self, image: Given, min_area: int = 0) -> Objects:
        """The objects of one image or volume, as `segtui predict` numbers and measures them."""
        objects, *more = islice(self.objects_by_frame(image, min_area), 2)
        if more:
            raise InputError(f"{image} has several frames or series.", "Take them one by one with objects_by_frame().")
        return objects

    def objects_by_frame(self, image: Given, min_area: int = 0) -> Iterator[Objects]:
        """The same for each frame of a clip, and for each time point and series of a file."""
        collector = ObjectCollector(min_area, with_means=True)
        for frame, prediction, place, depth in self._slices(image):
            if (objects := collector.add(frame, prediction, self.classes, place, depth)) is not None:
                yield objects

    def _slices(self, image: Given) -> Iterator[tuple[Frame, Prediction, dict[str, int], int]]:
        """Each with its place in the file, and the number of slices at that place."""
        if isinstance(image, str | os.PathLike):
            source = Source([Path(image).expanduser()], self._expected)
            sizes = Sizes(source.series, source.is_for_volumes)
            for frame in source.frames():
                row, depth = sizes.row_of(frame.index or 0)
                yield frame, self._predictor.predict(frame), row["place"], depth
            return
        found = self._predictor.predict(frame := next(self._frames(image)))
        if found.labels.ndim == 2:
            yield frame, found, {}, 1
            return
        pixels = frame.read((0, 0, 0, *frame.shape))
        cuts = [None] * len(pixels) if found.instances is None else found.instances.cuts(np.asarray)
        for z, (labels, cut) in enumerate(zip(found.labels, cuts, strict=True)):
            confidence = None if found.confidence is None else found.confidence[z]
            read, shape = as_reader(pixels[z], None)
            yield Frame(z, shape, read, frame.intensity), Prediction(labels, confidence, None, cut), {}, len(pixels)

    def _frames(self, image: Given) -> Iterator[Frame]:
        if isinstance(image, str | os.PathLike):
            return Source([Path(image).expanduser()], self._expected).frames()
        if isinstance(image, Image.Image):
            plain = image.mode.startswith(("I", "F")) or image.mode == "L"
            image = ImageOps.exif_transpose(image if plain else image.convert("RGB"))
        pixels = np.asarray(image)
        expected = self._expected
        if pixels.ndim not in (2, 3, 4 if expected.grid else 3) or not pixels.size or pixels.dtype.kind not in "uif":
            raise InputError(
                f"An array of {pixels.dtype} and shape {list(pixels.shape)} is not an image.",
                "Give one image as numbers of shape [H, W] or [H, W, bands].",
            )
        has_bands = pixels.ndim == 4 or pixels.shape[-1] in (1, 3, 4, expected.intensity.source_bands)
        pixels = pixels[..., None] if pixels.ndim == 2 or (expected.grid and not has_bands) else pixels
        expected.check_bare("An array", flat=pixels.ndim == 3)
        sample = every_few(pixels.reshape(-1, *pixels.shape[-2:]))
        if refusal := expected.refusal("The image", sample, deep=pixels.dtype != np.uint8):
            raise refusal
        read, shape = as_reader(pixels, None)
        return iter([Frame(None, shape, read, expected.intensity.for_pixels(pixels))])


def load_model(model: str | os.PathLike[str], device: str = "auto", *, allow_unlike: bool = False) -> Model:
    """`model` is a run, `last`, a checkpoint folder, a hub id or a YOLO `.pt` file."""
    return Model(parse_model(os.fspath(model)), device, allow_unlike)
