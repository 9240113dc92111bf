"""The loss of each step: the sum of what a script calls `backward` on between two steps."""

from __future__ import annotations

from collections import deque
from typing import Any

from segtui.inject.stream import Stream
from segtui.record.log.tensors import DeviceValue

MOST_WAITING = 4096


class Losses:
    def __init__(self, torch: Any) -> None:
        self._tensor, self._plain = torch.Tensor, getattr(torch.Tensor, "__torch_dispatch__", None)
        self._step: list[Any] = []
        self._unscaled: list[Any] = []  # what a GradScaler was last given
        self._closure_from: int | None = None
        self._on_device: deque[tuple[float, list[Any]]] = deque(maxlen=MOST_WAITING)
        self.known = Stream()

    def _read(self, loss: Any) -> float | DeviceValue | None:
        """None where reading would wait for a device, or where the tensor is sharded or fake."""
        kind = type(loss)
        if kind is not self._tensor and (
            getattr(kind, "__torch_dispatch__", None) is not self._plain or not hasattr(loss, "numel")
        ):
            return None
        if loss.numel() != 1:
            return None
        if getattr(loss, "is_cpu", False):
            return loss.item()
        if loss.is_cuda:
            try:
                return DeviceValue(loss)
            except ValueError:  # a CUDA graph is being captured
                return None
        return None

    def scaled(self, loss: Any) -> None:
        self._unscaled = [self._read(loss)]

    def differentiated(self, loss: Any) -> None:
        if self._closure_from is not None:  # L-BFGS evaluates one loss many times within a step
            del self._step[self._closure_from :]
        if len(self._step) < MOST_WAITING:
            self._step.append(self._unscaled.pop() if self._unscaled else self._read(loss))

    def step_began(self) -> None:
        self._closure_from = len(self._step)

    def drop_step(self) -> None:
        self._step, self._closure_from = [], None

    def close_step(self, t: float) -> None:
        parts, self._step, self._closure_from = self._step, [], None
        if len(parts) == 1 and type(parts[0]) is float and not self._on_device:
            self.known.add((t, parts[0]))
        elif parts and None not in parts:
            self._on_device.append((t, parts))
            self.settle()

    def settle(self) -> None:
        while self._on_device and all(type(part) is float or part.ready(False) for part in self._on_device[0][1]):
            t, parts = self._on_device.popleft()
            self.known.add((t, sum(part if type(part) is float else part.read() for part in parts)))
