"""Evidence that a training step really runs on the device it was given."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from segtui.worker.reporter import Reporter

FALLBACK_WARNING = re.compile(r"operator '([^']+)' is not (?:currently|natively) supported on the MPS backend")


@dataclass
class DeviceUse:
    """What was seen during the warm-up steps."""

    device: torch.device
    optimizer_stepped: bool = False
    loss_device: torch.device | None = None
    allocated: bool | None = None
    fallbacks: set[str] = field(default_factory=set)
    _trained: dict[int, tuple[torch.device, int]] = field(default_factory=dict)

    @contextlib.contextmanager
    def watching(self) -> Iterator[DeviceUse]:
        """Watch through hooks and counters: a dispatch mode would see more, but it switches `torch.compile` off."""
        before = _allocations(self.device)
        with register_optimizer_step_post_hook(self._saw_optimizer), self._catching_fallbacks():
            yield self
        if self.device.type == "cuda":
            self.allocated = _allocations(self.device) > before
        elif self.device.type == "mps":
            self.allocated = torch.mps.current_allocated_memory() > 0

    def saw_loss(self, loss: object) -> None:
        if isinstance(loss, torch.Tensor):
            self.loss_device = loss.device

    @property
    def leaves_out(self) -> Iterator[str]:
        if not self.optimizer_stepped:
            yield "the optimiser (no torch optimiser took a step during warm-up)"
        if self.device.type != "cpu":
            yield "overlap of one step with the next (each is synchronised, so very short steps look slower)"

    def report(self, report: Reporter) -> None:
        used, evidence = self.verdict()
        trained = sum(count for _, count in self._trained.values()) if self.optimizer_stepped else None
        report.results(device=self.as_dict(), trained_parameters=trained)
        if used is None:
            report.warn("device-used", evidence)
        else:
            advice = "" if used else " Move the model and each batch to the `device` that the function is given."
            report.check("device-used", used, evidence + advice)
        if names := ", ".join(sorted(self.fallbacks)):
            message = f"MPS lacks these operators, which fall back to the CPU and slow the step: {names}."
            report.warn("cpu-fallback", message)

    def verdict(self) -> tuple[bool | None, str]:
        """Whether the device is really used (None: no evidence either way), and the evidence as a sentence."""
        places: Counter[torch.device] = Counter()
        for place, count in self._trained.values():
            places[place] += count
        here = sum(count for place, count in places.items() if self._is_here(place))
        if places and here == places.total():
            return True, f"All {here:,} trained parameters are on {self.device}."
        if here:
            return True, f"{here:,} of {places.total():,} trained parameters are on {self.device}."
        # An optimiser may keep its copy of the weights elsewhere (offloading), and a loss may be moved for logging.
        if self.loss_device is not None and self._is_here(self.loss_device) and self.device.type != "cpu":
            return True, f"The loss is computed on {self.device}."
        if places:
            return False, f"The trained parameters are on {places.most_common(1)[0][0]}, not on {self.device}."
        if self.allocated is not None:
            return self.allocated, f"The step allocates {'memory' if self.allocated else 'nothing'} on {self.device}."
        if self.loss_device is not None:
            return self._is_here(self.loss_device), f"The loss is on {self.loss_device}."
        return None, "The step uses no torch optimiser and returns no tensor, so its device cannot be told."

    def as_dict(self) -> dict[str, Any]:
        backend = {"cuda": torch.backends.cuda, "mps": torch.backends.mps}.get(self.device.type)
        return {
            "name": str(self.device),
            "built": backend.is_built() if backend else True,
            "available": getattr(torch, self.device.type).is_available(),
            "used": self.verdict()[0],
            "cpu_fallbacks": sorted(self.fallbacks) if self.device.type == "mps" else None,
        }

    def _is_here(self, place: torch.device) -> bool:
        same_index = self.device.index is None or place.index is None or place.index == self.device.index
        return place.type == self.device.type and same_index

    def _saw_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self.optimizer_stepped = True
        for group in optimizer.param_groups:
            self._trained.update({id(p): (p.device, p.numel()) for p in group["params"] if p.requires_grad})

    @contextlib.contextmanager
    def _catching_fallbacks(self) -> Iterator[None]:
        if self.device.type != "mps":
            yield
            return
        show, always = warnings.showwarning, torch.is_warn_always_enabled()

        def note(message: Warning | str, *where: Any, **more: Any) -> None:
            if found := FALLBACK_WARNING.search(str(message)):
                self.fallbacks.add(found[1])
            else:
                show(message, *where, **more)

        with warnings.catch_warnings():
            warnings.filterwarnings("always", message=".*MPS backend")
            warnings.showwarning = note
            torch.set_warn_always(True)  # otherwise torch names only the first operator that falls back
            try:
                yield
            finally:
                torch.set_warn_always(always)


def _allocations(device: torch.device) -> int:
    return torch.cuda.memory_stats(device).get("allocation.all.allocated", 0) if device.type == "cuda" else 0
