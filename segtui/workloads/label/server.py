"""Answers the screen at once from what is at hand, while other threads work on the image in view and those ahead."""

from __future__ import annotations

import os
import queue
import sys
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Literal

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.stored import Maker
from segtui.labelling.messages import (
    Answer,
    Ask,
    Doing,
    Found,
    Key,
    Packed,
    Predicted,
    Show,
    Subject,
    Teach,
    Trouble,
    Use,
    send,
)
from segtui.labelling.tools import Guess
from segtui.models.live.ridge import MOST_LESSONS, Ridge
from segtui.models.sam2.prompt import Prompt
from segtui.worker.entry import explained
from segtui.worker.reporter import Reporter
from segtui.workloads.label.models import Models

NICENESS = {"strokes": 3, "clicks": 8}  # of two threads, as the prediction must not wait seconds for SAM2's encoder

Kind = Literal["load", "features", "guess", "embeddings"]
_KEPT: dict[Kind, int] = {"load": 4, "features": 16, "guess": 6, "embeddings": 5}  # more than is ever wanted at once
_DOING: dict[Kind, str] = {"features": "encoding", "guess": "predicting", "embeddings": "SAM2 is encoding"}


@dataclass(frozen=True)
class Work:
    """Its result is None if it failed."""

    kind: Kind
    key: Hashable
    do: Callable[[], Any]
    doing: str = ""  # if the image in view waits for it


class Server:
    def __init__(self, models: Models, connection: Connection, inbox: queue.SimpleQueue[Any], report: Reporter) -> None:
        self.predictions = self.masks = 0
        self._models, self._connection, self._inbox, self._report = models, connection, inbox, report
        self._results: defaultdict[Kind, OrderedDict[Hashable, Any]] = defaultdict(OrderedDict)
        self._running: dict[str, tuple[Work, Future[Any]]] = {}  # by thread
        self._shown: Show | None = None
        self._asked: list[Ask] = []
        self._lessons: dict[Key, Teach] = {}
        self._untaught: set[Key] = set()
        self._ridge, self._turn, self._is_stale, self._doing = Ridge(), 0, False, Doing("starting")
        self._model = ""  # the trained one that is wanted
        self._trained: Callable[[Subject], Guess] | None = None

    def serve(self) -> None:
        """Until the screen closes."""
        threads = {name: ThreadPoolExecutor(1, name, _give_way, (niceness,)) for name, niceness in NICENESS.items()}
        try:
            while self._take_orders():
                for name in [name for name, (_, future) in self._running.items() if future.done()]:
                    self._collect(*self._running.pop(name))
                self._answer_clicks()
                self._follow_strokes()
                self._go_on(threads)
        finally:
            self._models.is_closing = True
            for thread in threads.values():
                thread.shutdown()

    def _take_orders(self) -> bool:
        orders = [self._inbox.get()]
        while not self._inbox.empty():
            orders.append(self._inbox.get())
        for order in orders:
            if isinstance(order, Show):
                if not self._shown or self._shown.subject.key != order.subject.key:
                    self._asked, self._is_stale = [], True
                self._shown = order
            elif isinstance(order, Teach) and (order.turn or order.subject.key not in self._lessons):
                self._lessons.pop(key := order.subject.key, None)
                self._lessons[key], self._turn = order, max(self._turn, order.turn)
                self._lessons = dict(list(self._lessons.items())[-MOST_LESSONS:])
                self._untaught = (self._untaught | {key}) & self._lessons.keys()
            elif isinstance(order, Ask):
                self._asked.append(order)
            elif isinstance(order, Use):
                self._model = order.model
        return None not in orders

    def _collect(self, work: Work, future: Future[Any]) -> None:
        results = self._results[work.kind]
        results[work.key] = None if future.exception() else future.result()
        if isinstance(error := future.exception(), Exception):
            failure = str(explained(error))
            self._report.warn(work.kind, failure)
            if work.doing:
                self._send(Trouble(failure))
        elif work.kind == "load" and work.key == self._model:  # it takes over, and its mistakes are learnt afresh
            self._trained, self._ridge, self._is_stale = results[work.key], Ridge(), True
            self._untaught = set(self._lessons)
        while len(results) > _KEPT[work.kind]:
            results.popitem(last=False)

    def _answer_clicks(self) -> None:
        if not (self._asked and self._shown):
            return
        work, shape = self._for_clicks(self._shown.subject), self._shown.subject.plane.shape
        while self._asked and self._has(work):
            ask, embeddings, began = self._asked.pop(0), self._result(work), time.monotonic()
            mask = embeddings and Packed.of(self._models.sam2.mask(embeddings, Prompt(ask.clicks, ask.box), shape))
            self._send(Found(ask.number, mask or None))
            self.masks += 1
            self._report.log(mask_s=time.monotonic() - began)

    def _follow_strokes(self) -> None:
        began = time.monotonic()
        for key in list(self._untaught):
            lesson = self._lessons[key]
            if all(map(self._has, needs := self._for_strokes(lesson.subject))):
                self._untaught.remove(key)
                self._is_stale = True
                features, *guess = map(self._result, needs)
                if features and all(guess):
                    labels, _, makers = lesson.cells.array()
                    # An accepted prediction would teach it only what it has said.
                    labels = np.where(makers == Maker.ACCEPTED, IGNORE, labels)
                    self._ridge.teach(key, features, labels, makers, guess[0].labels if guess else None)
        if self._is_stale and self._shown and all(map(self._has, self._for_strokes(self._shown.subject))):
            self._send(self._predicted(self._shown.subject))
            self._is_stale, self.predictions = False, self.predictions + 1
            self._report.log(prediction_s=time.monotonic() - began)

    def _predicted(self, subject: Subject) -> Predicted:
        features, *guesses = map(self._result, self._for_strokes(subject))
        if not guesses:
            labels = self._ridge.predict(features, subject.plane.shape, None) if features else None
            model = f"strokes on {self._models.options.encoder}"
            return Predicted(subject.key, self._turn, None if labels is None else Packed.of(labels), model=model)
        if (guess := guesses[0]) is None:
            return Predicted(subject.key, self._turn, None)
        labels = self._ridge.predict(features, subject.plane.shape, guess.labels) if features else guess.labels
        assert labels is not None
        numbers = None if guess.numbers is None else Packed.of(guess.numbers * (labels == guess.labels))
        return Predicted(subject.key, self._turn, Packed.of(labels), numbers, guess.uncounted, guess.model)

    def _go_on(self, threads: dict[str, ThreadPoolExecutor]) -> None:
        wanted = [work for work in self._wanted() if not self._has(work)]
        if (doing := Doing(wanted[0].doing if wanted else "")) != self._doing:
            self._send(doing)
            self._doing = doing
        for work in wanted:
            if (name := "clicks" if work.kind == "embeddings" else "strokes") not in self._running:
                self._running[name] = work, (future := threads[name].submit(work.do))
                future.add_done_callback(lambda _: self._inbox.put("done"))

    def _wanted(self) -> Iterator[Work]:
        """The most urgent first."""
        if not (shown := self._shown):
            return
        clicks = self._for_clicks(shown.subject)
        urgent = [*[clicks] * bool(self._asked), *self._for_strokes(shown.subject)]
        if self._model:
            yield Work("load", self._model, partial(self._models.trained, self._model), "loading the model")
        yield from (Work(work.kind, work.key, work.do, _DOING[work.kind]) for work in urgent)
        if untaught := next((key for key in reversed(self._lessons) if key in self._untaught), None):
            earlier = self._for_strokes(self._lessons[untaught].subject)
            if not self._trained:  # the prediction is poor without these
                yield from (Work(work.kind, work.key, work.do, "recalling earlier labels") for work in earlier)
        if self._models.options.sam2:
            yield Work(clicks.kind, clicks.key, clicks.do, _DOING[clicks.kind])
        for subject in shown.ahead:
            yield from self._for_strokes(subject)
        yield from earlier if untaught else ()
        yield from map(self._for_clicks, shown.ahead if self._models.options.sam2 else ())

    def _for_strokes(self, subject: Subject) -> list[Work]:
        features = Work("features", subject.key, partial(self._models.features, subject))
        if self._trained is None:
            return [features]
        return [features, Work("guess", (subject.key, self._trained), partial(self._trained, subject))]

    def _for_clicks(self, subject: Subject) -> Work:
        assert self._shown
        contrast = self._shown.contrast
        return Work("embeddings", (subject.key, contrast), partial(self._models.embeddings, subject, contrast))

    def _has(self, work: Work) -> bool:
        """Asking keeps it from being dropped."""
        if is_there := work.key in self._results[work.kind]:
            self._results[work.kind].move_to_end(work.key)
        return is_there

    def _result(self, work: Work) -> Any:
        return self._results[work.kind][work.key]

    def _send(self, answer: Answer) -> None:
        send(self._connection, answer)


def _give_way(niceness: int) -> None:
    """Linux has a niceness for each thread, which torch's own threads inherit from this one."""
    if sys.platform == "linux":
        os.nice(niceness)
