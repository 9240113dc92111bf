"""Copies to and from a GPU for which the host does not wait."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    values = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and not values.is_cuda:  # a copy from ordinary memory would wait for the device
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


class Arriving:
    """Tensors on their way to the host. The device goes on with what it is given next."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        tensors = list(tensors)
        self._copies = [one.to("cpu", non_blocking=one.is_cuda) for one in tensors]
        self._copied = torch.cuda.Event() if any(one.is_cuda for one in tensors) else None
        if self._copied:
            self._copied.record(torch.cuda.current_stream(next(one.device for one in tensors if one.is_cuda)))

    def wait(self) -> list[Tensor]:
        """Any thread may call this."""
        if self._copied:
            self._copied.synchronize()
        return self._copies
