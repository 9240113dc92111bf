"""Hand filled slots to the caller, and tell when a slot may be written again."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch

from segtui.data.ring.forks import ForkedChildren
from segtui.data.ring.layout import Layout

# Slots beyond those being filled: the caller's batch, the one its loop variable still holds, and one of look-ahead.
SPARE_SLOTS = 3
# Smaller fields are copied out. That costs microseconds, and a list of kept labels then ties up no slot.
LEND_FROM_BYTES = 256 * 1024
CUDA_HOST_REGISTER_PORTABLE = 1


class Slots:
    """Delivers a batch as a copy on `device`, so that its slot is free at once."""

    def __init__(self, ring: np.ndarray[Any, Any], layout: Layout, device: torch.device) -> None:
        self.layout = layout
        self.nbytes = ring.nbytes
        self.pinned = False
        self._ring = ring
        self._device = device
        self._views = [layout.views(slot) for slot in ring]
        # Taken from the end, so a loop that holds nothing keeps to the same few slots and they stay in cache.
        self._free = list(reversed(range(len(ring))))

    def take(self) -> int:
        """A slot for a worker to fill."""
        return self._free.pop()

    def release(self, slot: int) -> None:
        self._free.append(slot)

    def deliver(self, slot: int, count: int) -> Any:
        """The first `count` rows of a filled slot, as a batch that stays valid for as long as it is held."""
        tensors = [view[:count].to(self._device, copy=True) for view in self._views[slot]]
        self.release(slot)
        return self.layout.assemble(tensors)

    def close(self) -> None:
        """Nothing is unmapped here: the memory goes when the last batch that was lent from it does."""


class LentSlots(Slots):
    """On the CPU a batch is the slot itself, which comes back when the last view of it is dropped.

    A caller that holds more batches than there are spare slots gets copies, so the workers never wait for it.
    """

    def __init__(self, ring: np.ndarray[Any, Any], layout: Layout, device: torch.device) -> None:
        super().__init__(ring, layout, device)
        self._large = [field.nbytes * layout.batch_size >= LEND_FROM_BYTES for field in layout.fields]
        self._lent: dict[int, weakref.ref[np.ndarray[Any, Any]]] = {}
        self._forked_children = ForkedChildren(self._lent)

    def deliver(self, slot: int, count: int) -> Any:
        # Polled rather than called back, because the last view may be dropped on any thread at any moment.
        for returned in {lent for lent, lease in self._lent.items() if lease() is None} - self._forked_children.slots():
            del self._lent[returned]
            self.release(returned)
        if len(self._lent) >= SPARE_SLOTS or not any(self._large):
            return super().deliver(slot, count)
        # Every tensor, slice and array made from these views shares a storage, and each storage refers to the lease.
        lease = self._ring[slot]
        self._lent[slot] = weakref.ref(lease)
        views = zip(self.layout.views(lease), self._large, strict=True)
        return self.layout.assemble([view[:count] if large else view[:count].clone() for view, large in views])


class CudaSlots(Slots):
    """Page-locks the ring once and copies on a stream of its own. A slot is free when its copy has finished."""

    def __init__(self, ring: np.ndarray[Any, Any], layout: Layout, device: torch.device) -> None:
        super().__init__(ring, layout, device)
        self._stream = torch.cuda.Stream(device)
        self._device = self._stream.device  # a bare "cuda" would follow the current device, and the stream would not
        self._copying: deque[tuple[int, torch.cuda.Event]] = deque()
        self.pinned = self._pin()

    def take(self) -> int:
        while self._copying and (not self._free or self._copying[0][1].query()):
            slot, copied = self._copying.popleft()
            copied.synchronize()
            self.release(slot)
        return super().take()

    def deliver(self, slot: int, count: int) -> Any:
        with torch.cuda.stream(self._stream):
            tensors = [view[:count].to(self._device, non_blocking=True) for view in self._views[slot]]
        copied = self._stream.record_event()
        self._copying.append((slot, copied))
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(copied)
        for tensor in tensors:
            # Or the allocator would give this memory to the next copy while the caller's kernels still read it.
            tensor.record_stream(consumer)
        return self.layout.assemble(tensors)

    def close(self) -> None:
        if self.pinned:
            self.pinned = False
            with contextlib.suppress(RuntimeError):  # raising here would hide the earlier CUDA error that caused it
                self._stream.synchronize()
            torch.cuda.cudart().cudaHostUnregister(self._ring.ctypes.data)

    def _pin(self) -> bool:
        with torch.cuda.device(self._device):
            cudart = torch.cuda.cudart()
            status = int(cudart.cudaHostRegister(self._ring.ctypes.data, self.nbytes, CUDA_HOST_REGISTER_PORTABLE))
            if status == 0:
                return True
            # CUDA keeps the error for the next kernel launch to report. Let that be this one, and not the caller's.
            with contextlib.suppress(RuntimeError):
                torch.ones(1, device=self._device)
        warnings.warn(
            f"RingLoader could not page-lock its memory (CUDA error {status}), so copies to the GPU are slower.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
