"""What can be known of a loader without disturbing it."""

from __future__ import annotations

import sys
from typing import Any


class Pass:
    """One pass through a loader. It refers to no object of the job's, so it keeps no worker alive."""

    def __init__(self, settings: dict[str, Any], size: int | None = None) -> None:
        self.settings = settings  # batches, batch_size, num_workers, prefetch_factor, persistent_workers, pin_memory
        self.size = size  # samples in an epoch
        self.delivered = 0
        self.with_grad = True
        self.trained = self.ended = False
        # Held until a backward pass, or the lack of one, shows whether this is training or validation.
        self.batches = self.samples = 0
        self.wait_s = self.first_wait_s = self.work_s = 0.0

    def next_size(self) -> int:
        """Count a batch, and return its samples: 0 where the loader does not do the batching itself."""
        size, batches = self.settings["batch_size"] or 0, self.settings["batches"]
        before = self.delivered % batches if batches else self.delivered  # ultralytics repeats its sampler for ever
        self.delivered += 1
        if self.size is None or (left := self.size - before * size) >= size:
            return size
        return max(left, 0)


def _torchs_own(sampler: Any) -> bool:
    return type(sampler).__module__.startswith("torch.utils.data.") and hasattr(sampler, "__len__")


def data_loader_pass(iterator: Any) -> Pass:
    """Only torch's own samplers are asked for their length: another's `__len__` may draw random numbers."""
    batch_sampler = sys.modules["torch"].utils.data.BatchSampler
    sampler = getattr(iterator, "_index_sampler", None)
    if isinstance(getattr(sampler, "sampler", None), batch_sampler):
        sampler = getattr(sampler, "sampler", None)
    inner = getattr(sampler, "sampler", sampler)
    known = _torchs_own(sampler) and _torchs_own(inner)
    batch_size = getattr(sampler, "batch_size", None)
    settings = {
        "batches": len(sampler) if known and sampler is not None else None,
        "batch_size": batch_size if isinstance(batch_size, int) else None,
        "num_workers": getattr(iterator, "_num_workers", 0),
        "prefetch_factor": getattr(iterator, "_prefetch_factor", None),
        "persistent_workers": bool(getattr(iterator, "_persistent_workers", False)),
        "pin_memory": bool(getattr(iterator, "_pin_memory", False)),
    }
    return Pass(settings, len(inner) if known and inner is not None else None)
