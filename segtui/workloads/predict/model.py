"""The run's model: what is known of it at once, and the model itself when a frame needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from segtui.data.classes import Class
from segtui.data.prediction import Prediction
from segtui.inference.frames import Frame
from segtui.inference.items.pipeline import LARGE_PIXELS
from segtui.inference.items.provenance import short_digest
from segtui.inference.outputs.item import STYLE
from segtui.inference.predictor import Predictor, Progress, open_predictor
from segtui.inference.weights import find_weights, model_digest
from segtui.models.sam2.prompt import checked_prompt
from segtui.worker.job import Job
from segtui.workloads.predict.options import PredictOptions
from segtui.workloads.predict.prompt_file import PromptFile

Predict = Callable[[str, Frame, Progress | None], Prediction]  # from an item's name and one of its frames


class Model:
    def __init__(self, options: PredictOptions, prompts: PromptFile | None, job: Job) -> None:
        self._options, self._prompts, self._job = options, prompts, job

    def settings(self) -> dict[str, Any]:
        """All that decides the files of every item."""
        options = self._options
        if (digest := model_digest(options.model)) is None:
            self.load()  # which downloads it
            digest = model_digest(options.model) or options.model
        classes = self._prompts and short_digest([one.name for one in self._prompts.classes])
        # segtui 0.1.0 sized a published model's input in another way, so its masks must not pass for these.
        weights = find_weights(options.model, None)
        has_processor = not self._prompts and (weights is None or any(weights.glob("*processor_config.json")))
        sizing = {"input": "as its processor sizes it"} if has_processor else {}
        return {"model": digest, **sizing, "classes": classes} | options.model_dump(include={"conf", *STYLE})

    def load(self) -> Predictor | None:
        """Gives the predictor, unless the model is prompted."""
        _ = self.loaded
        return None if self._prompts else self._predictor

    @cached_property
    def _predictor(self) -> Predictor:
        options, job = self._options, self._job
        limit = job.limits.get("gpu_bytes")
        return open_predictor(
            options.model, job.device, conf=options.conf, allow_unlike=options.allow_unlike, gpu_bytes=limit
        )

    @cached_property
    def loaded(self) -> tuple[Predict, Sequence[Class]]:
        if (prompts := self._prompts) is None:
            predictor = self._predictor

            def predict(name: str, frame: Frame, progress: Progress | None) -> Prediction:
                scored = frame.shape[0] * frame.shape[1] <= LARGE_PIXELS  # COCO's scores cost two bytes a pixel
                return predictor.predict(frame, confidence=scored, progress=progress)

            return predict, predictor.classes

        from segtui.inference.prompted import PromptedPredictor

        sam2 = PromptedPredictor(self._options.model, self._job.device)

        def predict_shown(name: str, frame: Frame, progress: Progress | None) -> Prediction:
            objects = [
                (one.class_id, checked_prompt(one.clicks, one.box, frame.shape)) for one in prompts.objects[name]
            ]
            return sam2.predict(frame.read, frame.shape, objects)

        return predict_shown, prompts.classes
