"""The dataset and loader under test, delivering batches to the device."""

from __future__ import annotations

import multiprocessing
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from segtui.data import RingLoader
from segtui.errors import InputError
from segtui.internals.torch import leaves, map_tensors
from segtui.worker.target import call_function, load_function
from segtui.workloads.loader_probe.datasets import MAKERS
from segtui.workloads.loader_probe.options import LoaderProbeOptions

_CANNOT_STACK = re.compile(r"to be equal size|should be of equal size|resize storage|default_collate: batch must")
_NO_FLOAT64 = "MPS Tensor to float64"


def make_dataset(name: str) -> Any:
    dataset = MAKERS[name]() if name in MAKERS else call_function(name)
    if isinstance(dataset, DataLoader | RingLoader):
        raise InputError(f"{name} returned a loader.", "Return its dataset: the probe builds the loaders.")
    map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not map_style or isinstance(dataset, IterableDataset | str):
        raise InputError(
            f"{name} returned {'None' if dataset is None else f'an object of type {type(dataset).__name__}'}.",
            "Return a map-style dataset: one with __len__ and __getitem__.",
        )
    if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
        raise InputError(
            f"{name} returned a dict, whose keys are not 0, 1, 2...", "Return one dataset: one split, say."
        )
    if not len(dataset):
        raise InputError(f"{name} returned an empty dataset.", "Check the paths that it reads.")
    return dataset


class Shuffled:
    """A sampler whose epochs can be cut short. A `break` instead would charge its prefetched batches to the next."""

    def __init__(self, length: int, seed: int) -> None:
        self.count = self._length = length
        self._generator = torch.Generator().manual_seed(seed)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return iter(torch.randperm(self._length, generator=self._generator)[: self.count].tolist())


class Feed:
    def __init__(self, dataset: Any, options: LoaderProbeOptions, device: torch.device) -> None:
        self._device = device
        self._sampler = Shuffled(len(dataset), options.seed)
        settings: dict[str, Any] = {"batch_size": options.batch_size, "sampler": self._sampler}
        if options.workers:
            method = None if options.start_method == "auto" else options.start_method
            settings |= {
                "num_workers": options.workers,
                "prefetch_factor": options.prefetch_factor,
                "multiprocessing_context": multiprocessing.get_context(method),
                "persistent_workers": True,
            }
        if options.loader == "ring":
            self.loader: Any = RingLoader(dataset, device=device, **settings)
        else:
            collate = load_function(options.collate) if options.collate else None
            self.loader = DataLoader(dataset, collate_fn=collate, pin_memory=device.type == "cuda", **settings)

    def batches(self, samples: int) -> Iterator[tuple[int, int]]:
        """Load this many samples to the device, and yield each batch's count of samples and of bytes."""
        self._sampler.count = samples
        try:
            for batch in self.loader:
                if self._device.type != "cpu":
                    batch = map_tensors(self._to_device, batch)
                count = min(samples, self.loader.batch_size)
                samples -= count
                yield count, sum(getattr(leaf, "nbytes", 0) for leaf in leaves(batch))
        except (RuntimeError, TypeError) as error:
            if _NO_FLOAT64 in str(error):
                raise InputError(
                    "These samples hold float64 (as a Python float is), which MPS does not have.",
                    "Return float32, or use --device cpu.",
                ) from error
            if not _CANNOT_STACK.search(str(error)):
                raise
            raise InputError(
                f"DataLoader cannot stack these samples into a batch: {str(error).strip().splitlines()[-1]}.",
                "Return tensors of one shape, or name your collate function with --set collate=file.py:function.",
            ) from error

    def _to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._device, non_blocking=self._device.type == "cuda")
