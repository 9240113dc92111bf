"""Tells where one training ends and the next begins, as in a loop over folds."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Union

from segtui.inject import loggers
from segtui.record.events import steady_time
from segtui.record.events.writer import EventWriter
from segtui.record.log import ATTEMPT_DIR_VARIABLE, api
from segtui.record.log.tensors import DeviceValue, as_number

FEWEST_STEPS = 5  # of a training. An optimiser that is made sooner is a part of it.
MOST_TRAININGS, FEW_WEIGHTS = 50, 16
CATCHING_UP_S = 0.025  # for the log writer, which dates what the training before has printed

Fingerprint = Union[float, DeviceValue, None]


def _weights(optimizer: Any) -> list[Any]:
    """Without those of lazy modules that have not been called yet, which raise whatever they are asked."""
    weights = (each for group in getattr(optimizer, "param_groups", ()) for each in group["params"])
    return [each for each in weights if type(each).__name__ != "UninitializedParameter"]


def _fingerprint(optimizer: Any) -> Fingerprint:
    """The sum of the squares of its first and last weights, if that can be had without waiting."""
    weights = [each for each in _weights(optimizer) if each.requires_grad and type(each).__name__ == "Parameter"]
    ends = [each.detach().float() for each in weights[:1] + weights[-1:]]
    if len({each.device for each in ends}) == 1 and ends[0].device.type in ("cpu", "cuda"):
        with contextlib.suppress(ValueError):  # a CUDA graph is being captured
            return as_number(sum(each.square().sum() for each in ends))
    return None


def _are_equal(*prints: Fingerprint) -> bool:
    values = [each.read() if isinstance(each, DeviceValue) and each.ready(False) else each for each in prints]
    return isinstance(values[0], float) and values[0] == values[1]


class Trainings:
    """One begins with a process's first step, or once the weights are new, reset, or as they first were."""

    def __init__(self) -> None:
        self.known: set[int] = set()  # the optimisers that have stepped
        self._late: dict[int, Fingerprint] = {}
        self._versions: dict[int, int] = {}  # of its weights. A weak reference would keep torch from swapping them.
        self._first_step = 0.0
        self._count = self._size = 0
        self._at_first: Fingerprint = None
        self._kernels: dict[int, bool] = {}  # its weights of several axes, and whether each has been reset

    def made(self, optimizer: Any, steps: float) -> None:
        self.known.discard(id(optimizer))  # that of one which has been freed
        self._late.pop(id(optimizer), None)
        size = sum(each.numel() for each in _weights(optimizer))
        # One for a few numbers, as to calibrate a temperature, neither takes over nor begins a training.
        few = min(self._size // 2, max(self._size // 100, FEW_WEIGHTS))
        if steps - self._first_step >= FEWEST_STEPS and not 0 < size <= few:
            self._late[id(optimizer)] = _fingerprint(optimizer)

    def _has_changed(self, weight: Any) -> bool:
        """An address may be used again, but not by a weight that has been changed more often than the earlier one."""
        return bool(weight._version > self._versions.get(id(weight), weight._version))

    def layer_reset(self, layer: Any) -> None:
        weight = layer._parameters.get("weight")
        if id(weight) in self._kernels and self._has_changed(weight):
            self._kernels[id(weight)] = True
            self.known.clear()  # so that the next step is looked at, even if its optimiser is the same

    def is_late(self, optimizer: Any) -> bool:
        """Whether it was made after the training was under way, and so takes the place of another."""
        return id(optimizer) in self._late

    def begins_with(self, optimizer: Any, steps: float) -> bool:
        """For the first step of an optimiser, and its first after a reset."""
        self.known.add(id(optimizer))
        weights = _weights(optimizer)
        trained = any(map(self._has_changed, weights))
        anew = self.is_late(optimizer) and (not trained or _are_equal(self._late[id(optimizer)], self._at_first))
        anew |= 2 * sum(self._kernels.values()) > len(self._kernels)
        if begins := not self._count or (anew and self._count < MOST_TRAININGS):
            self._versions, self._first_step, self._count = {}, steps, self._count + 1
            self._size, self._at_first = sum(each.numel() for each in weights), _fingerprint(optimizer)
            self._late.clear()
            self._kernels.clear()
        for each in weights:
            self._versions.setdefault(id(each), each._version)
            if each.dim() > 1:
                self._kernels.setdefault(id(each), False)
        return begins

    def announce(self) -> None:
        """At once, and not from another thread, so that no reader meets a metric of the new training before this."""
        if not (attempt := os.environ.get(ATTEMPT_DIR_VARIABLE)):
            return
        if self._count > 1:
            for meter in filter(None, (api._meter, loggers.listening_meter())):
                meter.end_training()
            time.sleep(CATCHING_UP_S)
        writer = EventWriter(f"{attempt}/job-{os.getpid()}-{os.urandom(3).hex()}.jsonl")
        writer.emit("training", t=steady_time.now())
        writer.emit("end")
        writer.close()
