"""Mask2Former and its kin as a `Predictor`. Their masks are enlarged to the frame one at a time, in strips."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from segtui.data.classes import Class, default_colour, is_background
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.data.rasters.header import strips
from segtui.data.rle import RunMask
from segtui.errors import InputError
from segtui.inference.frames import Frame
from segtui.inference.resampling import Resampler
from segtui.models.queries.model import Queries, QueryModel, class_scores

DEFAULT_CONF = 0.5
MOST_PIXELS = 16_000_000  # that the processor is given, which shrinks them much further
MOST_ASPECT = 16  # of the longer side to the shorter


class QueryPredictor:
    """With objects, 0 is the background and the model's classes follow it. A semantic model keeps its ids."""

    trained_on: frozenset[str] = frozenset()

    def __init__(self, model: str, config: Any, device: torch.device, conf: float | None = None) -> None:
        self._model, self._conf = QueryModel(model, config, device), DEFAULT_CONF if conf is None else conf
        names = [str(name).strip() for _, name in sorted(config.id2label.items())]
        kinds = [place for place, name in enumerate(names) if not is_background(name)]
        self._things = self._model.things.intersection(kinds)
        self._has_stuff = len(self._things) < len(kinds) or not self._things
        self._ids = np.arange(len(names), dtype=np.int16)  # ours, for each of the model's
        if self._things:
            self._ids[:] = 0
            self._ids[kinds], names = range(1, len(kinds) + 1), ["background", *(names[place] for place in kinds)]
        self.classes = tuple(Class(number, name, default_colour(number)) for number, name in enumerate(names))

    @torch.inference_mode()
    def predict(self, frame: Frame, *, confidence: bool = True, progress: object = None) -> Prediction:
        if max(frame.shape) > MOST_ASPECT * min(frame.shape):
            message = f"An image of {frame.shape[1]}x{frame.shape[0]} px is too narrow for a model that sees it whole."
            raise InputError(message, f"Cut it into parts that are at most {MOST_ASPECT} times as long as wide.")
        photo, step = frame.photo(MOST_PIXELS)
        covered, objects = (photo.shape[0] * step, photo.shape[1] * step), None  # which the last step may overshoot
        answers = self._model.ask(photo, "semantic")
        if self._things:
            (answer,) = self._model.ask(photo, "instance")
            objects = self._objects(answer, covered, frame.shape)
            if not self._has_stuff:
                return Prediction.of_instances(objects)
            answers = answers if self._model.is_told_its_task else iter([answer])
        scores = class_scores(answers, upright=photo.shape[0] > photo.shape[1])
        down, across = map(Resampler, scores.shape[1:], covered)
        labels, sure = np.empty(frame.shape, np.int16), np.empty(frame.shape, np.float16)
        for rows in strips((frame.shape[0], frame.shape[1] * len(scores))):
            strip = across(down(scores, 1, 0, range(rows.start, rows.stop)), 2, 0, range(frame.shape[1]))
            highest, winners = strip.max(0)
            labels[rows], sure[rows] = self._ids[winners.cpu()], (highest / strip.sum(0)).nan_to_num().cpu().numpy()
        # Beside objects the confidence also says that the labels were not painted from them, so it is always given.
        return Prediction(labels, sure, max(1 - float(sure.mean(dtype=np.float64)), 0.0), objects)

    def _objects(self, answer: Queries, covered: tuple[int, int], shape: tuple[int, int]) -> Instances:
        kept = [one for one in self._model.candidates(answer) if one[1] in self._things and one[2] >= self._conf]
        masks = [_enlarged(answer.masks[query], covered, shape) for query, _, _ in kept]
        found = Instances.of_masks(masks, shape, [self._ids[one[1]] for one in kept], [one[2] for one in kept])
        return found.take(found.areas > 0)


def _enlarged(logits: torch.Tensor, covered: tuple[int, int], shape: tuple[int, int]) -> RunMask:
    """Only its box is resized."""
    edges, inside = [np.zeros(0, np.int64)], logits > 0
    if inside.any():
        down, across = map(Resampler, logits.shape, covered)
        rows, columns = _reached(down, inside.any(1), shape[0]), _reached(across, inside.any(0), shape[1])
        for part in strips((len(columns) if rows else 0, len(rows))):
            pixels = down(across(logits, 1, 0, columns[part]), 0, 0, rows) > 0
            edges.append(RunMask.from_array(pixels.cpu().numpy(), (rows.start, columns[part].start), shape).edges)
    return RunMask(np.concatenate(edges), shape)


def _reached(axis: Resampler, marked: torch.Tensor, length: int) -> range:
    """The new pixels to which the marked old ones add."""
    first, last = marked.nonzero()[[0, -1], 0].tolist()
    return range(max(axis.first_from(max(first - 1, 0)) - 1, 0), min(axis.first_from(last + 1) + 1, length))
