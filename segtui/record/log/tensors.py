"""Reading tensors and torch's memory figures without importing torch or making the job wait for its device."""

from __future__ import annotations

import sys
from typing import Any


class DeviceValue:
    """A number that is still on an accelerator."""

    def __init__(self, tensor: Any) -> None:
        self._copied = None
        if tensor.is_cuda:
            cuda = sys.modules["torch"].cuda
            if cuda.is_current_stream_capturing():
                raise ValueError("a tensor has no value while its graph is captured")
            self._tensor = tensor.detach().to("cpu", non_blocking=True)
            self._copied = cuda.Event()
            self._copied.record(cuda.current_stream(tensor.device))
        else:
            self._tensor = tensor.detach().clone()  # the job may change the original in place

    def ready(self, overdue: bool) -> bool:
        """CUDA says when its copy is done. Other devices can't, so they are read only when a report is due."""
        return overdue if self._copied is None else bool(self._copied.query())

    def read(self) -> float:
        if self._copied is not None:
            self._copied.synchronize()
        return float(self._tensor)


def as_number(value: Any) -> float | DeviceValue:
    if hasattr(value, "detach"):
        if value.numel() != 1:
            raise ValueError("not a single number")
        return float(value.detach()) if value.device.type == "cpu" else DeviceValue(value)
    return float(value.item() if hasattr(value, "item") else value)


def torch_memory() -> dict[str, float]:
    """Torch's own view of this process's accelerator memory. Empty unless the job already uses one."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    try:
        if torch.cuda.is_initialized():
            devices = [torch.cuda.memory_stats_as_nested_dict(index) for index in range(torch.cuda.device_count())]
            used = [stats for stats in devices if stats]
            return {
                "torch_allocated_bytes": sum(stats["allocated_bytes"]["all"]["current"] for stats in used),
                "torch_reserved_bytes": sum(stats["reserved_bytes"]["all"]["current"] for stats in used),
                "torch_peak_bytes": sum(stats["allocated_bytes"]["all"]["peak"] for stats in used),
            }
        if sys.platform == "darwin" and torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
            return {
                "torch_allocated_bytes": torch.mps.current_allocated_memory(),
                "torch_reserved_bytes": torch.mps.driver_allocated_memory(),
            }
    except (AttributeError, KeyError, RuntimeError):  # torch is half imported, or its device has failed
        pass
    return {}
