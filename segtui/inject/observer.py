"""What the hooks do in one process. Every method that a hook calls takes one argument."""

from __future__ import annotations

import os
import platform
import sys
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from segtui.inject.census import count_tensors
from segtui.inject.clocks import CudaClock, HostClock, LaterClock
from segtui.inject.loaders import Pass, data_loader_pass
from segtui.inject.losses import Losses
from segtui.inject.masks import MaskTaker
from segtui.inject.operators import Tracer
from segtui.inject.reporter import Reporter, Samples
from segtui.inject.stream import Stream
from segtui.inject.timeline import Timeline
from segtui.inject.trainings import Trainings
from segtui.record.events import steady_time
from segtui.record.log import api
from segtui.record.log.samples import OUTBOX
from segtui.record.log.tensors import torch_memory

TIMING = "step timing"
SCALING_BY_THEMSELVES = ("deepspeed", "apex.amp")  # so that `backward` is not given the loss


class Observer:
    HOST_CLOCK: type[HostClock | LaterClock] = LaterClock

    def __init__(self, torch: Any, folder: Path) -> None:
        self.torch = torch
        self.timeline = Timeline(time.perf_counter(), self.counted)
        self.clock: HostClock | LaterClock | CudaClock = self.HOST_CLOCK()
        self.reporter = Reporter(folder, self.timeline, self.facts, self.catch_up, self._do_chores)
        self.masks = MaskTaker(torch, wanted=OUTBOX.folder is not None)
        self.tracer = Tracer(torch, self.reporter.path.with_suffix(".trace"))
        self.busy = False  # inside a timed call, so that one within it is not timed again
        self.device: Any = None
        self.passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._latest_pass: tuple[Callable[[], Any], Any] = (bool, None)  # a weak reference to its iterator, and it
        self._losses = Losses(torch)
        self._facts: dict[str, Any] = {"rank": _rank(torch)}
        self._facts["versions"] = {"python": platform.python_version(), "torch": str(torch.__version__)}
        self._unit: str | None = None
        self._charted = 0  # the optimiser whose loss and rate are reported: the first, until another replaces it
        self._others: set[int] = set()
        self._optimizer_calls = self._calls_before_scaler = self._census = self._traced = 0
        self._steps, self._trainings = Stream(), Trainings()
        self._issued_at = self._reached_at = 0.0  # when the host ended its latest step, and the GPU's latest
        self._rate: Any = None
        self._calls: dict[int, int] = {}  # by model

    def _optional(self, hook: str, method: Callable[[Any], object], subject: Any = None) -> None:
        """The timing goes on without a hook that fails."""
        if hook not in self.reporter.off:
            try:
                method(subject)
            except Exception as error:
                self.reporter.fail(hook, error)

    def catch_up(self) -> None:
        """Book the moments that are waiting on the host. Those on a GPU are left to the training thread."""
        if isinstance(clock := self.clock, LaterClock):
            self._optional(TIMING, lambda _: clock.drain())

    def _steps_so_far(self) -> float:
        self.catch_up()
        return self.timeline.totals["steps"]

    def asking(self, _: Any) -> None:
        self.clock.mark(self.timeline.pause)

    def opened(self, loader_and_iterator: tuple[Any, ...]) -> None:
        iterator = loader_and_iterator[1]
        source = self.passes[iterator] = data_loader_pass(iterator)
        self.clock.mark(self.timeline.waited, source)

    def source(self, iterator: Any) -> Pass:
        return self.passes.get(iterator) or self.passes.setdefault(iterator, data_loader_pass(iterator))

    def fetched(self, iterator_and_batch: tuple[Any, ...]) -> None:
        iterator, source = self._latest_pass
        if iterator() is not iterator_and_batch[0]:
            source = self.source(iterator_and_batch[0])
            self._latest_pass = weakref.ref(iterator_and_batch[0]), source
        source.with_grad = self.torch.is_grad_enabled()
        self.clock.mark(self.timeline.fetched, (source, source.next_size()))
        if self._unit in (None, "calls"):
            self.catch_up()
            self._restart_samples()
        if self.tracer.wanted:
            self._trace("validation_batches")

    def exhausted(self, iterator: Any) -> None:
        self.clock.mark(self.timeline.exhausted, self.source(iterator))

    def queue_asked(self, _: Any) -> None:
        self.clock.mark(self.timeline.queue_asked)

    def queue_answered(self, _: Any) -> None:
        self.clock.mark(self.timeline.queue_answered)

    def scaling(self, loss: Any) -> None:
        self._optional("loss", self._losses.scaled, loss)

    def backward_began(self, tensors: Any) -> None:
        self.clock.mark(self.timeline.backward_began)
        loss = tensors[0] if isinstance(tensors, (tuple, list)) and len(tensors) == 1 else tensors
        self._optional("loss", self._losses.differentiated, loss)
        if self.device is None and hasattr(loss, "device"):
            self._note_device(loss.device)
        if self.masks.tries and not self._facts["rank"]:
            self._optional("masks", self.masks.take, loss)
        elif OUTBOX.copying:
            self._optional("masks", lambda _: OUTBOX.settle())

    def backward_ended(self, _: Any) -> None:
        self.clock.mark(self.timeline.backward_ended)
        if self.tracer.wanted:
            self._trace("backwards")
        if self.reporter.requests.get("tensors", 0) != self._census:
            self._census = self.reporter.requests.get("tensors", 0)
            self._optional("tensor count", self._count_tensors)

    def optimizer_made(self, optimizer: Any) -> None:
        if self._charted == id(optimizer):  # that of one which has been freed
            self._charted = -1
        if self._optimizer_calls:
            self.clock.mark(self.timeline.optimizer_replaced)
        self._optional("trainings", lambda _: self._trainings.made(optimizer, self._steps_so_far()))

    def layer_reset(self, layer: Any) -> None:
        self._optional("trainings", self._trainings.layer_reset, layer)

    def step_began(self, optimizer: Any) -> None:
        self.clock.mark(self.timeline.step_began)
        self._losses.step_began()
        if id(optimizer) not in self._trainings.known:
            self._optional("trainings", self._meet, optimizer)

    def _meet(self, optimizer: Any) -> None:
        if self._trainings.is_late(optimizer):
            self._charted = 0
            self.clock.mark(self.timeline.optimizer_replaced)
        if self._trainings.begins_with(optimizer, self._steps_so_far()):
            self.masks.largest = 0
            if not _rank(self.torch):
                self._trainings.announce()

    def step_ended(self, optimizer: Any) -> None:
        now = self._end_step(self.timeline.step_ended, key := id(optimizer))
        if key != self._charted:
            # Optimisers that alternate, as a GAN's do, have losses that must not share a chart.
            if self._charted and key not in self._others:
                self._others.add(key)
                self._losses.drop_step()
                return
            self._charted = key
        self._others.clear()
        self._optional("loss", self._losses.close_step, now)
        if groups := getattr(optimizer, "param_groups", None):
            self._rate = groups[0].get("lr")
        if self.tracer.wanted:
            self._trace("steps")

    def step_passed(self, just_ended: bool) -> None:
        self._optional("loss", self._losses.close_step, self._end_step(self.timeline.step_passed, just_ended))
        if self.tracer.wanted:
            self._trace("steps")

    def _end_step(self, moment: Callable[[float, Any], None], subject: Any) -> float:
        self._optimizer_calls += 1
        self._issued_at = now = steady_time.now()
        self.clock.mark(self._step_reached, (moment, subject, now))
        return now

    def _step_reached(self, now: float, step: tuple[Callable[[float, Any], None], Any, float]) -> None:
        moment, subject, self._reached_at = step
        moment(now, subject)

    def call_began(self, model: Any) -> None:
        self.clock.mark(self.timeline.call_began)

    def call_ended(self, call: tuple[Any, ...]) -> None:
        """Of several models, the one that is called most gives the count."""
        model, _, arguments, keywords = call
        calls = self._calls[id(model)] = self._calls.get(id(model), 0) + 1
        batch = next((each for each in (*arguments, *keywords.values()) if isinstance(each, self.torch.Tensor)), None)
        self.clock.mark(self.timeline.call_ended, (calls, len(batch) if batch is not None and batch.dim() > 3 else 0))
        if batch is not None and "device" not in self._facts:
            self._use_clock(batch.device)
        if self.tracer.wanted and calls >= self.timeline.totals["calls"]:
            self._trace("calls")

    def _trace(self, unit: str) -> None:
        if unit == self._unit and not (self.device is not None and self._is_capturing(self.device)):
            self._apart(self.tracer.step_ended)
            if self.tracer.has_enough:
                self._apart(self.tracer.finish)

    def _apart(self, action: Callable[[], None]) -> None:
        """Starting and saving a trace take seconds, which are no part of the script's time."""
        sampling, self.reporter.sampling = self.reporter.sampling, False
        action()
        self.reporter.sampling = sampling
        self.clock.mark(self.timeline.skip)

    def scaler_began(self, _: Any) -> None:
        self._calls_before_scaler = self._optimizer_calls

    def scaler_ended(self, optimizer: Any) -> None:
        """A step that the scaler skips for its infinite gradients took its batch and its time all the same."""
        if self._calls_before_scaler == self._optimizer_calls:
            self.step_began(optimizer)
            self.step_ended(optimizer)

    def _note_device(self, device: Any) -> None:
        """At the first backward pass the device, the rank and the shape of the loop are known."""
        if self._use_clock(device):
            self.device = device
            self._facts["rank"] = _rank(self.torch)
            self.reporter.reader.note_loop(sys._getframe())

    def _is_capturing(self, device: Any) -> bool:
        return bool(device.type == "cuda" and self.torch.cuda.is_current_stream_capturing())

    def _use_clock(self, device: Any) -> bool:
        if self._is_capturing(device):
            return False
        if device.type == "cuda":
            self.clock.drain()
            self.clock = CudaClock(self.torch.cuda, device)
        elif isinstance(self.clock, CudaClock):
            self.clock.drain()
            self.clock = self.HOST_CLOCK()
        self._facts["device"] = str(device)
        return True

    def counted(self, unit: str) -> None:
        if unit == "steps":
            self._steps.add((self._reached_at, self.timeline.totals[unit]))
        if self.timeline.unit != self._unit:
            self._restart_samples()

    def _restart_samples(self) -> None:
        self._unit, self.reporter.samples = self.timeline.unit, Samples()
        late_s = time.perf_counter() - self.timeline.last if isinstance(self.clock, LaterClock) else 0
        self._facts["first_step"] = time.time() - late_s

    def _count_tensors(self, _: object) -> None:
        self.catch_up()
        count = {"step": self.timeline.totals[self._unit or "steps"], **count_tensors(self.torch)}
        self._facts["census"] = [*self._facts.get("census", [])[-1:], count]

    def adopt_thread(self) -> bool:
        """Whether this is the thread that trains. The first to differentiate or to step is."""
        if self.device is None and not self._optimizer_calls and not self.busy:
            self.reporter.thread = threading.get_ident()
        return self.reporter.thread == threading.get_ident()

    def _do_chores(self) -> None:
        """For the reporter's thread: the work that a step has no time for."""
        if (request := self.reporter.requests.get("trace", 0)) != self._traced and self.timeline.unit:
            self._traced, self.tracer.wanted = request, not self._facts["rank"]
        self._optional("masks", lambda _: OUTBOX.write())
        self.masks.remind()

    def facts(self) -> dict[str, Any]:
        timeline, until, issued_at = self.timeline, steady_time.now(), self._issued_at
        self.catch_up()  # so that every step before `until` is counted
        facts = {**self._facts, "unit": timeline.unit, "totals": timeline.snapshot(), "baseline": timeline.baseline}
        facts.update(loader=timeline.settings(), traced=self.tracer.found)
        if timeline.unit == "steps":
            facts["counted_until"] = until if self._reached_at >= issued_at else self._reached_at
            facts.update(steps=self._steps.stretches(), losses=self._losses.known.stretches())
            facts["loss_is_scaled"] = any(map(sys.modules.__contains__, SCALING_BY_THEMSELVES))
        if isinstance(rate := self._rate, (int, float)):  # a tensor's value may be on the device
            facts["lr"] = rate
        logs = api._meter is not None  # then `segtui.log` reports torch's memory, which must not count twice
        return {**facts, "gauges": torch_memory() if timeline.unit and not logs else {}}

    def _settle(self, _: object) -> None:
        self._optional(TIMING, lambda _: self.clock.drain())
        self._losses.settle()
        OUTBOX.settle()
        OUTBOX.write()

    def close(self) -> None:
        self._optional("last step", self._settle)
        if self.tracer.steps:
            self._apart(self.tracer.finish)
        # What it was doing when an exception came, such as waiting in vain, says nothing of its steps.
        if not isinstance(self.clock, CudaClock) and self.timeline.unit and not getattr(sys, "last_value", None):
            self.timeline.finish(time.perf_counter())
        self.reporter.close()


def _rank(torch: Any) -> int | None:
    distributed = getattr(torch, "distributed", None)
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None
