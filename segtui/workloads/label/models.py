"""The slow work on an image: the encoder's features, SAM2's embeddings and a trained model's prediction."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Generator
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.folder import LabelFolder
from segtui.data.instances import Instances
from segtui.errors import InputError, Stopped
from segtui.inference.frames import Frame, Source
from segtui.inference.pixels import as_reader
from segtui.inference.predictor import Predictor, open_predictor, preprocessing_of
from segtui.inference.prompted import PromptedPredictor
from segtui.labelling.messages import Subject
from segtui.labelling.tools import Guess
from segtui.models.live.features import STRIDE, Features
from segtui.models.preprocessing import every_few
from segtui.models.semantic.encoders import FrozenEncoder
from segtui.models.semantic.pretrained import BaseModel
from segtui.review.index import Origin
from segtui.review.originals import Originals, overview_factor, read_frame
from segtui.review.scan import AT_FIRST, Contrast
from segtui.workloads.label.options import LabellingOptions


class Models:
    """Each is loaded when it is first needed."""

    def __init__(self, options: LabellingOptions, device: torch.device) -> None:
        self.options, self._device = options, device
        self.is_closing = False
        self._loading = threading.Lock()  # transformers changes global settings while it loads a model

    @cached_property
    def encoder(self) -> FrozenEncoder:
        with self._loading:
            base = BaseModel.find(self.options.encoder, self.options.weights == "pretrained")
            if base.kind != "head":
                raise InputError(f"{base.name} is not a frozen encoder.", "Set encoder to a DINOv2 or SAM2 model.")
            return base.encoder(STRIDE).to(self._device)

    @cached_property
    def sam2(self) -> PromptedPredictor:
        if self.options.sam2 is None:
            raise InputError("sam2 is none, so clicks give no masks.")
        with self._loading:
            return PromptedPredictor(self.options.sam2, self._device, self.options.weights)

    @torch.no_grad()
    def features(self, subject: Subject) -> Features:
        height, width = subject.plane.pixel_size
        return Features.of(self._photo(subject), height / width, self.encoder, self._device)

    def embeddings(self, subject: Subject, contrast: Contrast) -> list[torch.Tensor]:
        """SAM2 sees what the person sees."""
        return self.sam2.encode(self._photo(subject, contrast))

    def trained(self, model: str) -> Callable[[Subject], Guess]:
        """Its classes join those of the folder."""
        with self._loading:
            predictor = open_predictor(model, self._device)
        ids = LabelFolder(self.options.output).join(predictor.classes)
        table = np.full(max(ids) + 2, IGNORE, np.int16)
        table[list(ids)] = list(ids.values())
        predicted = lru_cache(2)(partial(self._predict, predictor, model))  # a volume once, for all its planes

        def guess(subject: Subject) -> Guess:
            (origin, plane), is_whole = subject.key, preprocessing_of(model).grid is not None
            if not is_whole and plane.axes[0]:
                raise InputError("The model takes flat images, so it predicts only the slices that the file stores.")
            maps, counted = predicted(origin, None if is_whole else plane.position)
            labels, numbers = np.moveaxis(plane.turned(maps.take([plane.position * is_whole], plane.axes[0])), 2, 0)
            if counted is None:
                return Guess(table[labels], None, frozenset(), model)
            return Guess(table[labels], numbers, frozenset(ids[one] for one in ids.keys() - counted), model)

        return guess

    def _predict(
        self, predictor: Predictor, model: str, origin: Origin, index: int | None
    ) -> tuple[np.ndarray, set[int] | None]:
        """[slices, H, W, 2] of classes and numbers, of one slice or all. Also the classes that it found objects of."""
        maps, counted = [], None
        with contextlib.closing(self._frames(model, origin)) as frames:
            for frame in (frame for frame in frames if index in (None, frame.slice)):
                found = predictor.predict(frame, confidence=False, progress=self._check_closing)
                numbers = np.zeros(frame.shape, np.int16)
                if found.instances is not None:
                    numbers = _numbers(found.instances)
                    counted = {*(counted or ()), *found.instances.class_ids.tolist()}
                maps.append(np.dstack([found.labels, numbers]).astype(np.int16))
                if index is not None:
                    break
        return np.stack(maps), counted

    def _frames(self, model: str, origin: Origin) -> Generator[Frame, None, None]:
        expected = preprocessing_of(model)
        if origin.frame is None:
            yield from Source([Path(path) for path in (origin.path, *origin.more)], expected).frames()
            return
        expected.check_bare(origin.path, flat=True)
        pixels = read_frame(origin)
        if refusal := expected.refusal(origin.path, every_few(pixels, 128), deep=False):
            raise refusal
        read, shape = as_reader(pixels, None)
        yield Frame(None, shape, read, expected.intensity.for_pixels(pixels))

    def _check_closing(self, _: float) -> None:
        if self.is_closing:
            raise Stopped

    def _photo(self, subject: Subject, contrast: Contrast = AT_FIRST) -> np.ndarray:
        shape, plane = subject.plane.shape, subject.plane if subject.entry.volume else None
        return Originals(subject.intensity).read(subject.entry, (0, 0, *shape), overview_factor(shape), plane, contrast)


def _numbers(objects: Instances) -> np.ndarray:
    """A cut through a volume's objects has their numbers as its values."""
    values = objects.properties.get("value", np.arange(1, len(objects) + 1))
    return objects.painted(((values - 1) % np.iinfo(np.int16).max + 1).astype(np.int16))
