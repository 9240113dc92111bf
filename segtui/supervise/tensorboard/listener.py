"""Turns what a user's command writes for TensorBoard into events."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from segtui.record.events import steady_time
from segtui.record.events.lines import Aggregate
from segtui.record.events.names import LossName
from segtui.record.events.trust import Trust
from segtui.record.events.writer import EventWriter
from segtui.record.log.training_log import TrainingLog
from segtui.supervise.masks.listener import MaskListener
from segtui.supervise.output_metrics import CounterRate
from segtui.supervise.tensorboard.tail import TensorBoardTail


class TensorBoardListener:
    """Scalars written since the job started. The tag that best reads as the training loss is charted as `loss`."""

    def __init__(
        self,
        folder: Path,
        writer: EventWriter,
        trainings: Callable[[], Sequence[float]] = tuple,
        masks: MaskListener | None = None,
    ) -> None:
        self._tail = TensorBoardTail(folder, time.time() - 1, masks.add_picture if masks else None)
        self._writer, self._trainings, self._number = writer, trainings, 1
        self._loss = LossName()
        self._training = TrainingLog()
        self._steps = CounterRate()

    def poll(self, final: bool = False) -> None:
        if final:
            self._tail.search_now()
        self._take(self._tail.read())
        while final and self._tail.behind:
            self._writer.flush()
            self._take(self._tail.read())

    def _take(self, scalars: list[tuple[float, int, str, float]]) -> None:
        # Writers flush minutes late, so events take the scalars' own times, half a second's worth to an event.
        events: dict[tuple[int, int], dict[str, Any]] = {}
        lag, starts = steady_time.lag(), self._trainings() if scalars else ()
        for written, step, tag, value in scalars:
            t = written - lag if abs(lag) > 1 else written
            (name,) = self._loss.rename({tag: value})
            if (number := bisect_left(starts, t)) > self._number:
                self._number, self._training = number, TrainingLog()
            event = events.setdefault((self._number, int(t * 2)), {"values": {}})
            event["t"] = t
            event["values"].setdefault(name, Aggregate()).add(value)
            if name == "loss":
                event["done"] = step
            self._follow_training(event, name, value, step)
        for event in events.values():
            event["values"] = {name: aggregate.dump() for name, aggregate in event["values"].items()}
            if "done" in event:
                event |= {**self._steps.advance(event["t"], event["done"]), "unit": "steps/s"}
            self._writer.emit("metrics", **event, trust=Trust.PRINTED)

    def _follow_training(self, event: dict[str, Any], name: str, value: float, step: int) -> None:
        """Only the loss's step counts, as scripts often give a validation score its epoch for a step."""
        if name == "loss" or self._loss.chosen is None:
            self._training.set_step(step)
        if name == "epoch":
            self._training.set_epoch(value)
        self._training.add(name, value, event["t"])
        news = self._training.news()
        if "best" in news:
            news["best"] = event.get("best", {}) | news["best"]
        event |= news
