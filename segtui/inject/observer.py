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
from segtui.inject.clocks import CudaClock, HostClock
from segtui.inject.loaders import Pass, data_loader_pass
from segtui.inject.losses import Losses
from segtui.inject.reporter import Reporter, Samples
from segtui.inject.timeline import Timeline
from segtui.record.log import api
from segtui.record.log.tensors import torch_memory


class Observer:
    def __init__(self, torch: Any, folder: Path) -> None:
        self.torch = torch
        self.timeline = Timeline(time.perf_counter(), self.counted)
        self.clock: HostClock | CudaClock = HostClock()
        self.reporter = Reporter(folder, self.facts)
        self.busy = False  # inside a timed call, so that one within it is not timed again
        self.device: Any = None
        self.passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()
        self._losses = Losses(torch)
        self._facts: dict[str, Any] = {"rank": _rank(torch)}
        self._facts["versions"] = {"python": platform.python_version(), "torch": str(torch.__version__)}
        self._unit: str | None = None
        self._charted = 0  # the optimiser whose loss and rate are reported: the first, until another replaces it
        self._others: set[int] = set()
        self._optimizer_calls = self._calls_before_scaler = self._census = 0

    def _optional(self, hook: str, method: Callable[[Any], None], subject: Any = None) -> None:
        """The timing goes on without a hook that fails."""
        if hook not in self.reporter.off:
            try:
                method(subject)
            except Exception as error:
                self.reporter.fail(hook, error)

    def asking(self, _: Any) -> None:
        self.clock.mark(self.timeline.pause)

    def opened(self, loader_and_iterator: tuple[Any, Any]) -> None:
        iterator = loader_and_iterator[1]
        source = self.passes[iterator] = data_loader_pass(iterator)
        self.clock.mark(self.timeline.waited, source)

    def source(self, iterator: Any) -> Pass:
        return self.passes.get(iterator) or self.passes.setdefault(iterator, data_loader_pass(iterator))

    def fetched(self, iterator_and_batch: tuple[Any, Any]) -> None:
        source = self.source(iterator_and_batch[0])
        source.with_grad = self.torch.is_grad_enabled()
        self.clock.mark(self.timeline.fetched, (source, source.next_size()))
        if self._unit is None:
            self._restart_samples()

    def exhausted(self, iterator: Any) -> None:
        self.clock.mark(self.timeline.exhausted, self.source(iterator))

    def scaling(self, loss: Any) -> None:
        self._optional("loss", self._losses.scaled, loss)

    def backward_began(self, tensors: Any) -> None:
        self.clock.mark(self.timeline.backward_began)
        loss = tensors[0] if isinstance(tensors, (tuple, list)) and len(tensors) == 1 else tensors
        self._optional("loss", self._losses.differentiated, loss)
        if self.device is None and hasattr(loss, "device"):
            self._note_device(loss.device)

    def backward_ended(self, _: Any) -> None:
        self.clock.mark(self.timeline.backward_ended)

    def step_began(self, _: Any) -> None:
        self.clock.mark(self.timeline.step_began)
        self._losses.step_began()

    def step_ended(self, optimizer: Any) -> None:
        self._optimizer_calls += 1
        self.clock.mark(self.timeline.step_ended, key := id(optimizer))
        if key != self._charted and self._charted and key not in self._others:
            self._others.add(key)  # optimisers that alternate, as a GAN's do, have losses that must not share a chart
            self._losses.drop_step()
            return
        self._charted = key
        self._others.clear()
        self._optional("loss", self._losses.close_step)
        self._optional("learning rate", self._read_rate, optimizer)

    def step_passed(self, just_ended: bool) -> None:
        self._optimizer_calls += 1
        self.clock.mark(self.timeline.step_passed, just_ended)
        self._optional("loss", self._losses.close_step)

    def scaler_began(self, _: Any) -> None:
        self._calls_before_scaler = self._optimizer_calls

    def scaler_ended(self, optimizer: Any) -> None:
        """A step that the scaler skips for its infinite gradients took its batch and its time all the same."""
        if self._calls_before_scaler == self._optimizer_calls:
            self.step_began(optimizer)
            self.step_ended(optimizer)

    def _read_rate(self, optimizer: Any) -> None:
        groups = getattr(optimizer, "param_groups", None)
        rate = groups[0].get("lr") if groups else None
        if isinstance(rate, (int, float)):  # a tensor's value may be on the device
            self._facts["lr"] = rate

    def _note_device(self, device: Any) -> None:
        """At the first backward pass the device, the rank and the shape of the loop are known."""
        if device.type == "cuda":
            if self.torch.cuda.is_current_stream_capturing():
                return
            self.clock = CudaClock(self.torch.cuda, device)
        self.device = device
        self._facts.update(device=str(device), rank=_rank(self.torch))
        self.reporter.reader.note_loop(sys._getframe())

    def counted(self, unit: str) -> None:
        if self.timeline.unit != self._unit:
            self._restart_samples()
        if unit == self._unit and self.reporter.requests.get("tensors", 0) != self._census:
            self._census = self.reporter.requests.get("tensors", 0)
            self._optional("tensor count", self._count_tensors)

    def _restart_samples(self) -> None:
        self._unit, self.reporter.samples = self.timeline.unit, Samples()
        self._facts["first_step"] = time.time()

    def _count_tensors(self, _: object) -> None:
        count = {"step": self.timeline.totals[self._unit or "steps"], **count_tensors(self.torch)}
        self._facts["census"] = [*self._facts.get("census", [])[-1:], count]

    def adopt_thread(self) -> bool:
        """Whether this is the thread that trains. The first to differentiate or to step is."""
        if self.device is None and not self._optimizer_calls and not self.busy:
            self.reporter.thread = threading.get_ident()
        return self.reporter.thread == threading.get_ident()

    def facts(self) -> dict[str, Any]:
        timeline = self.timeline
        facts = {**self._facts, "unit": timeline.unit, "totals": timeline.snapshot(), "baseline": timeline.baseline}
        facts.update(loader=timeline.settings(), losses=self._losses.windows())
        logs = api._meter is not None  # then `segtui.log` reports torch's memory, which must not count twice
        return {**facts, "gauges": torch_memory() if timeline.unit and not logs else {}}

    def close(self) -> None:
        self._optional("last step", lambda _: self.clock.drain())
        if isinstance(self.clock, HostClock) and self.timeline.unit:
            self.timeline.finish(time.perf_counter())
        self.reporter.close()


def _rank(torch: Any) -> int | None:
    distributed = getattr(torch, "distributed", None)
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None
