"""Four ways to hold about 250 MB of samples: two that workers share, and two that they copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset, get_worker_info

SAMPLES = 1280
SIDE = 128
SHAPE = (3, SIDE, SIDE)
RECORDS = 1_000_000


def _shared_images() -> torch.Tensor:
    return torch.empty(SAMPLES, *SHAPE).share_memory_().uniform_()  # filled after the move, or RAM would peak at double


def shared() -> TensorDataset:
    """Tensors in shared memory, which stay one copy under any start method."""
    return TensorDataset(_shared_images(), torch.arange(SAMPLES).share_memory_())


class _Samples:
    def __len__(self) -> int:
        return SAMPLES


class PackedArray(_Samples):
    """One array. Forked workers only read its pages, so they share them. Spawned ones each get a copy."""

    def __init__(self) -> None:
        self.images = torch.rand(SAMPLES, *SHAPE).numpy()

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.images[index], index


class PythonRecords(_Samples):
    """A million annotations as Python objects, like a COCO file after `json.load`. A sample draws its share of them."""

    def __init__(self) -> None:
        names = (f"annotation-{number:07}" for number in range(RECORDS))
        self.records = list(zip(names, *torch.rand(3, RECORDS).tolist(), strict=True))

    def __getitem__(self, index: int) -> tuple[Any, int]:
        _, *columns = zip(*self.records[index::SAMPLES], strict=True)
        x, y, score = np.array(columns)
        image = np.zeros(SHAPE, np.float32)
        image[:, (y * SIDE).astype(int), (x * SIDE).astype(int)] = score
        return image, index


class ClonedInWorkers(_Samples):
    """Each worker clones the data on its first read, as a dataset does that loads its file lazily."""

    def __init__(self) -> None:
        self.images = _shared_images()
        self.cloned = False

    def __getitem__(self, index: int) -> tuple[Any, int]:
        if not self.cloned and get_worker_info() is not None:
            self.images, self.cloned = self.images.clone(), True
        return self.images[index], index


MAKERS = {"shared": shared, "packed": PackedArray, "objects": PythonRecords, "copied": ClonedInWorkers}
