"""The inside of `segtui probe`: it takes a few steps of the script, and then halts it for good.

A halted script waits to be killed. If it exited, its `finally` blocks and exit handlers could save a barely trained
model, and so could those of other ranks as they lost their connection to it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import signal
import sys
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from segtui.inject import ORDER_FILE
from segtui.inject.clocks import HostClock
from segtui.inject.loaders import Pass
from segtui.inject.memory_cap import cap_gpu_memory, gpu_peak, peak_rss
from segtui.inject.observer import Observer
from segtui.inject.plan import find_plan
from segtui.inject.stand_ins import for_probe
from segtui.inject.timeline import STEP_PARTS

STEPS, FEWEST_STEPS = 30, 4
ROUNDS = 6  # of all the workers' batches, since their waits come in bursts
MOST_ACCUMULATED = 2048  # backward passes, after which an optimiser that has never stepped is taken to be unused
HALT_S = 600
CROSSING = "segtui: the epoch is too short to time, so the probe lets the script go on past its end."


class ProbeObserver(Observer):
    HOST_CLOCK = HostClock  # it must know at once when it has steps enough

    def __init__(self, torch: Any, folder: Path, order: dict[str, Any]) -> None:
        super().__init__(torch, folder)
        self._order = order
        self._marks: dict[str, list[dict[str, float]]] = {"steps": [], "backwards": []}
        self._loaders: weakref.WeakKeyDictionary[Pass, Any] = weakref.WeakKeyDictionary()
        self._fetched_from: Pass | None = None
        self._training: Pass | None = None
        self._first = 0.0
        self._crossed = False
        self._gpu_room: int | None = None
        self._findings: dict[str, Any] = {}
        self._timed: dict[str, Any] | None = None  # its facts as the timing ended. Later steps are only traced.

    def opened(self, loader_and_iterator: tuple[Any, ...]) -> None:
        super().opened(loader_and_iterator)
        self._loaders[self.source(loader_and_iterator[1])] = weakref.ref(loader_and_iterator[0])

    def fetched(self, iterator_and_batch: tuple[Any, ...]) -> None:
        super().fetched(iterator_and_batch)
        self._fetched_from = self.source(iterator_and_batch[0])
        if self.torch.cuda.is_initialized():
            self._cap(self.torch.device("cuda", self.torch.cuda.current_device()))

    def backward_began(self, tensors: Any) -> None:
        super().backward_began(tensors)
        self._training, self._first = self._fetched_from, self._first or time.monotonic()
        if self.device is not None:
            self._cap(self.device)

    def _cap(self, device: Any) -> None:
        if self._gpu_room is None and self._order.get("cap"):
            self._gpu_room = cap_gpu_memory(device, *self._order["cap"])

    def counted(self, unit: str) -> None:
        super().counted(unit)
        if unit in self._marks:
            self._marks[unit].append(self.timeline.snapshot())

    def backward_ended(self, subject: Any) -> None:
        super().backward_ended(subject)
        if not self._optimizer_calls and not self._awaits_optimizer():
            self._halt_if_done()

    def _awaits_optimizer(self) -> bool:
        """Before torch 2 an optimiser's steps can't be seen, so waiting for one would let the script run to its end."""
        seen = hasattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_post_hook")
        return seen and len(self._taken) < MOST_ACCUMULATED and _has_optimizer(self.torch.optim.Optimizer)

    def step_ended(self, optimizer: Any) -> None:
        super().step_ended(optimizer)
        self._halt_if_done()

    def step_passed(self, just_ended: bool) -> None:
        super().step_passed(just_ended)
        self._halt_if_done()

    def exhausted(self, iterator: Any) -> None:
        super().exhausted(iterator)
        if self.source(iterator) is self._training:
            self._at_end_of_epoch()

    @property
    def _taken(self) -> list[dict[str, float]]:
        return self._marks["steps"] or self._marks["backwards"]

    def _fetched_ahead(self) -> tuple[int, int]:
        """The loader's workers, and the batches that they may have ready before the first step."""
        settings = self._training.settings if self._training else {}
        workers = settings.get("num_workers") or 0
        return workers, workers * (settings.get("prefetch_factor") or 2)

    def _halt_if_done(self) -> None:
        workers, ahead = self._fetched_ahead()
        if self._timed is not None:
            if not self.tracer.wanted:
                self.halt()
        elif len(self._taken) >= (self._order["steps"] or max(STEPS, ahead + 1 + ROUNDS * workers)):
            self._end_timing("steps")
        elif len(self._taken) >= FEWEST_STEPS and time.monotonic() - self._first > self._order["time_limit_s"]:
            self._end_timing("time")
        if self._epoch_is_over:
            self._at_end_of_epoch()  # Lightning validates and saves without asking its loader for another batch

    @property
    def _epoch_is_over(self) -> bool:
        return bool(self._training and (batches := self._epoch_batches()) and self._training.delivered % batches == 0)

    def _loader(self) -> Any:
        reference = self._loaders.get(self._training) if self._training else None
        return reference and reference()

    def _epoch_batches(self) -> int | None:
        """Unlike an ordinary run, a probe may ask any loader for its length."""
        settings = self._training.settings if self._training else {}
        if settings and settings["batches"] is None:
            settings["batches"] = 0
            with contextlib.suppress(Exception):
                settings["batches"] = len(self._loader())
        return settings.get("batches")

    def _at_end_of_epoch(self) -> None:
        self._wait_for_device()
        if len(self._taken) >= FEWEST_STEPS:
            self._end_timing("epoch") if self._timed is None else self.halt()
        if not self._crossed:
            self._crossed = True
            print(CROSSING, file=sys.stderr, flush=True)

    def _wait_for_device(self) -> None:
        if self.device is not None and self.device.type == "cuda":
            self.torch.cuda.synchronize(self.device)
            self.clock.drain()

    def _conclude(self, ended_by: str) -> None:
        marks, (workers, ahead) = self._taken, self._fetched_ahead()
        warmup = max(min(max(2, ahead + 1), len(marks) // 2), 1)
        if len(marks) > warmup:
            self.timeline.baseline = marks[warmup - 1]
        seconds = [sum(mark[part] for part in STEP_PARTS) for mark in marks]
        self._findings.update(
            ended_by=ended_by,
            step_times=[after - before for before, after in zip(seconds[warmup - 1 :], seconds[warmup:])],
            warmup_s=seconds[warmup - 1] - seconds[0] if marks else None,
            prefetched=workers > 0 and warmup <= ahead,
            crossed_epoch=self._crossed,
            dataset_size=self._training and self._training.size,
            ram_bytes=peak_rss(),
            gpu_bytes=None if self.device is None else gpu_peak(self.device),
            gpu_room_bytes=self._gpu_room,
        )

    def _time_restart(self) -> float:
        """What the start of an epoch costs, which is all that persistent workers change."""
        times = self._findings["step_times"]
        time.sleep(self._fetched_ahead()[1] * sum(times) / len(times))  # until the workers are idle, as at its end
        self.busy, began = True, time.perf_counter()
        batches = iter(self._loader())  # held, or the time would include stopping its workers
        next(batches)
        return time.perf_counter() - began

    def _end_timing(self, ended_by: str) -> None:
        """It goes on under the profiler if that is wanted, but not past the end of an epoch."""
        self.reporter.sampling = False
        traces = self._order.get("trace") and ended_by != "epoch"
        try:
            self._wait_for_device()
            self._conclude(ended_by)
            with contextlib.suppress(Exception):
                self._findings["plan"] = find_plan(sys._getframe(), len(self._taken))
            if self._order.get("time_restart"):
                with contextlib.suppress(Exception):
                    self._findings["restart_s"] = self._time_restart()
            self._timed = super().facts()
            if traces and not (self._epoch_is_over and len(self._taken) >= FEWEST_STEPS):
                self.tracer.wanted = True
                self._trace(self._unit or "steps")
        finally:
            self._findings["ended_by"] = ended_by
            if not self.tracer.wanted:
                self.halt()

    def _apart(self, action: Callable[[], None]) -> None:
        self._findings["saving"] = action == self.tracer.finish  # so that it is not killed as another rank halts
        self.reporter.write()
        super()._apart(action)

    def halt(self) -> NoReturn:
        try:
            if self.tracer.steps:
                self._apart(self.tracer.finish)
        finally:
            self._do_chores()
            self._findings.update(halted=True, saving=False)
            self.reporter.write()
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            with contextlib.suppress(BaseException):
                time.sleep(HALT_S)
            os.kill(os.getpid(), signal.SIGKILL)  # the probe has died, so no other process would end this one
        raise SystemExit

    def facts(self) -> dict[str, Any]:
        return {**(self._timed or super().facts()), "traced": self.tracer.found, "probe": dict(self._findings)}

    def close(self) -> None:
        with contextlib.suppress(Exception):
            if self._timed is None:
                self._conclude("script")
        super().close()


def _has_optimizer(kind: type) -> bool:
    """torch marks the `step` of a class when the first of that class is made."""
    hooked = getattr(getattr(kind, "step", None), "hooked", False)
    return hooked or any(map(_has_optimizer, kind.__subclasses__()))


def _set_loaders(torch: Any, settings: dict[str, Any]) -> None:
    loader = torch.utils.data.DataLoader
    original, signature = loader.__init__, inspect.signature(loader.__init__)

    @functools.wraps(original)
    def __init__(*arguments: Any, **keywords: Any) -> None:
        given = signature.bind(*arguments, **keywords).arguments
        given.update(settings)
        if not given.get("num_workers"):
            for name in ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout"):
                given.pop(name, None)
        original(**given)

    loader.__init__ = __init__


def prepare(
    torch: Any, folder: Path, after_import: Callable[[str, Callable[[Any], None]], None]
) -> Callable[[], Observer]:
    """Carry out the probe's order. Returns what makes each process's observer."""
    order = json.loads((folder / ORDER_FILE).read_bytes())
    if stand_ins := for_probe(str(folder)):
        stand_ins.add_torch(torch, after_import)
    if order.get("loader"):
        _set_loaders(torch, order["loader"])
    return functools.partial(ProbeObserver, torch, folder, order)
