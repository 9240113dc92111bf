"""Runs a few of a script's steps under `torch.profiler`, and adds up their time by operator and by layer."""

from __future__ import annotations

import os
import sys
import threading
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

STEPS, ENOUGH_S, MOST_ROWS = 3, 10.0, 12
LAYER = "layer: "  # starts the name of the range that a module's call has in the trace
BACKWARD = "autograd::engine::evaluate_function"


class _LayerRanges:
    """Module hooks, which exist only for as long as the profiler runs."""

    def __init__(self, torch: Any) -> None:
        self._range, self._thread = torch.profiler.record_function, threading.get_ident()
        self._names: dict[int, str] = {}
        self._open: list[tuple[int, Any]] = []
        modules = torch.nn.modules.module
        self._handles = [
            modules.register_module_forward_pre_hook(self._enter),
            modules.register_module_forward_hook(self._leave),
        ]

    def _enter(self, module: Any, _: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        if id(module) not in self._names:
            for name, each in module.named_modules():
                kind = type(each).__name__
                self._names.setdefault(id(each), f"{name} ({kind})" if name else kind)
        self._open.append((id(module), self._range(LAYER + self._names[id(module)])))
        self._open[-1][1].__enter__()

    def _leave(self, module: Any, *_: Any) -> None:
        if threading.get_ident() == self._thread:
            while any(key == id(module) for key, _ in self._open):  # with any that an exception has left open
                self._open.pop()[1].__exit__(None, None, None)

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        while self._open:
            self._open.pop()[1].__exit__(None, None, None)


def _enclosing(event: Any, *starts: str) -> Any:
    while event is not None and not event.name.startswith(starts):
        event = event.cpu_parent
    return event


def _device_time(event: Any) -> float:
    return sum(kernel.duration for kernel in event.kernels)


def summed(events: list[Any], steps: int) -> dict[str, Any]:
    """In seconds a step: the time of an operator's kernels if any ran on a GPU, and else its own on the host."""
    events = [event for event in events if event.device_type.name == "CPU"]
    on_gpu = any(map(_device_time, events))
    # The number of a node of the graph links its backward pass to the last operator that was given it, which made it.
    makers = {}
    for event in sorted(events, key=lambda event: event.time_range.start):
        if event.sequence_nr >= 0 and not _enclosing(event, BACKWARD):
            makers[event.sequence_nr, event.thread] = _enclosing(event, LAYER)
    seconds: dict[str, float] = defaultdict(float)
    calls: Counter[str] = Counter()
    layers: dict[str, list[float]] = {}
    for event in events:
        if event.name.startswith((LAYER, BACKWARD)) or "#" in event.name or getattr(event, "is_user_annotation", False):
            continue
        spent = (_device_time(event) if on_gpu else event.self_cpu_time_total) / 1e6 / steps
        seconds[event.name] += spent
        calls[event.name] += 1
        layer = around = _enclosing(event, LAYER, BACKWARD)
        if backward := around is not None and around.name.startswith(BACKWARD):
            layer = makers.get((around.sequence_nr, around.fwd_thread))
        if layer is not None:
            layers.setdefault(layer.name[len(LAYER) :], [0.0, 0.0])[backward] += spent
    whole = sum(seconds.values()) or 1
    return {
        "operators": [
            {"name": name, "calls": calls[name] / steps, "step_s": spent, "share": spent / whole}
            for name, spent in sorted(seconds.items(), key=lambda item: -item[1])[:MOST_ROWS]
            if spent
        ],
        "layers": [
            {"name": name, "forward_s": forward, "backward_s": back, "share": (forward + back) / whole}
            for name, (forward, back) in sorted(layers.items(), key=lambda item: -sum(item[1]))[:MOST_ROWS]
            if forward + back
        ],
    }


class Tracer:
    def __init__(self, torch: Any, trace: Path) -> None:
        self._torch, self._trace = torch, trace
        self.wanted = False  # stays set until the steps have been traced
        self.found: dict[str, Any] = {}
        self.steps = self._number = 0
        self._began = 0.0
        self._profiler: Any = None
        self._layers: _LayerRanges | None = None

    @property
    def has_enough(self) -> bool:
        return self.steps >= STEPS or (self.steps > 0 and time.monotonic() - self._began > ENOUGH_S)

    def step_ended(self) -> None:
        if self._profiler is not None:
            self.steps += 1
        elif self._torch.autograd._profiler_enabled():
            self._conclude(problem="The script runs a profiler of its own.")
        else:
            self._guarded(self._start)

    def finish(self) -> None:
        self._guarded(self._stop)

    def _guarded(self, action: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                action()
        except Exception as error:
            self._conclude(problem=f"torch.profiler failed: {type(error).__name__}: {error}"[:300])

    def _start(self) -> None:
        torch = self._torch
        kinds = torch.profiler.ProfilerActivity
        profiler = torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * torch.cuda.is_initialized()])
        # Or it prints into the job's log, with an error where there is no GPU. It reads this once, as it first starts.
        quieted = "KINETO_LOG_LEVEL" not in os.environ and os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        try:
            profiler.start()
        finally:
            if quieted:
                del os.environ["KINETO_LOG_LEVEL"]
        self._profiler, self._began = profiler, time.monotonic()
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        if not counters.get("stats", {}).get("unique_graphs"):  # hooks would make torch.compile start again
            self._layers = _LayerRanges(torch)

    def _stop(self) -> None:
        self._remove_layers()
        self._profiler.stop()
        self._profiler.export_chrome_trace(str(self._trace))
        self._conclude(**summed(list(self._profiler.events()), self.steps), steps=self.steps, trace=self._trace.name)

    def _remove_layers(self) -> None:
        if self._layers:
            self._layers.remove()
        self._layers = None

    def _conclude(self, **found: Any) -> None:
        self._remove_layers()
        self._number += 1
        self.found = {"number": self._number, **found}
        self.wanted, self._profiler, self.steps = False, None, 0
