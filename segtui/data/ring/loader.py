"""`RingLoader`: the order of samples, seeds and epochs, all as in torch's DataLoader."""

from __future__ import annotations

import multiprocessing
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch.utils.data import BatchSampler, IterableDataset, RandomSampler, SequentialSampler

from segtui.data.ring.layout import Layout
from segtui.data.ring.memory import SharedFile
from segtui.data.ring.pool import Pool
from segtui.data.ring.samples import Batch, Reading
from segtui.data.ring.worker import Assignment
from segtui.errors import UnavailableError

DEFAULT_PREFETCH = 2


class RingLoader:
    """A stand-in for `DataLoader` where every sample has the same shapes.

    Workers write samples straight into a ring of batch slots in shared memory. Batches are those of
    `DataLoader(..., persistent_workers=True)`, already on `device`, and stay valid for as long as they are held.
    A dataset may offer `read_into(index, out)` to fill its row of the batch itself.

    The arguments are DataLoader's. The technique comes from DKFZ's htc framework.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        *,
        num_workers: int = 0,
        device: torch.device | str | int | None = None,
        drop_last: bool = False,
        prefetch_factor: int | None = None,
        generator: torch.Generator | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        persistent_workers: bool = True,
        timeout: float = 0,
    ) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError("RingLoader needs a map-style dataset, with __getitem__. Use DataLoader for iterable ones.")
        if sampler is not None and shuffle:
            raise ValueError("Give either sampler or shuffle=True, not both: the sampler decides the order.")
        if timeout < 0:
            raise ValueError(f"timeout must be 0 (none) or a number of seconds, not {timeout}.")
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.dataset = dataset
        self.batch_size = _whole_number("batch_size", batch_size, least=1)
        self.num_workers = _whole_number("num_workers", num_workers, least=0)
        self.prefetch_factor = _whole_number(
            "prefetch_factor", DEFAULT_PREFETCH if prefetch_factor is None else prefetch_factor, least=1
        )
        self.sampler = sampler
        self.batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.drop_last = drop_last
        self.device = _available_device(device)
        self.generator = generator
        self.worker_init_fn = worker_init_fn
        self.persistent_workers = persistent_workers
        self.timeout = timeout
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.multiprocessing_context = multiprocessing_context
        self._pool: Pool | None = None
        self._stop_pool: Callable[[], Any] = lambda: None
        self._layout: Layout | None = None  # only without workers

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            self._draw_base_seed()  # unused, but DataLoader draws one too, and the shuffle comes from the same stream
            return _Epoch(self, partial(self._read_here, iter(self.batch_sampler)))
        if self._pool and self._pool.epoch and not self.persistent_workers:
            self.close()
        pool = self._running_pool()
        pool.begin_epoch(iter(self.batch_sampler))
        return _Epoch(self, partial(self._from_workers, pool, pool.epoch))

    def start(self) -> None:
        """Start the workers ahead of the first epoch, for instance before a large model is in memory to be forked."""
        if self.num_workers:
            self._running_pool()

    def close(self) -> None:
        """Stop the workers, unpin the ring and let go of it. Held batches stay valid, and a new epoch starts afresh."""
        self._stop_pool()
        self._pool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def worker_pids(self) -> list[int]:
        return [process.pid for process in self._pool.processes] if self._pool else []

    @property
    def shm_bytes(self) -> int:
        """The size of the ring: 0 until the first epoch begins, and without workers."""
        return self._pool.slots.nbytes if self._pool and self._pool.slots else 0

    @property
    def batch_bytes(self) -> int | None:
        """The size of a full batch, once a sample has been seen."""
        layout = self._pool.slots.layout if self._pool and self._pool.slots else self._layout
        return sum(field.nbytes for field in layout.fields) * self.batch_size if layout else None

    @property
    def pinned(self) -> bool:
        """Whether the ring is page-locked for CUDA."""
        return bool(self._pool and self._pool.slots and self._pool.slots.pinned)

    def _draw_base_seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_(generator=self.generator).item())

    def _running_pool(self) -> Pool:
        if self._pool is None or not self._pool.running:
            self.close()
            seed, file = self._draw_base_seed(), SharedFile.create()
            assignment = Assignment(self.dataset, self.batch_size, self.num_workers, seed, self.worker_init_fn, file)
            self._pool = Pool(assignment, self.prefetch_factor, self.device, self.timeout)
            self._stop_pool = weakref.finalize(self, self._pool.close)
            self._pool.start(self.multiprocessing_context or multiprocessing.get_context())
        return self._pool

    def _from_workers(self, pool: Pool, epoch: int) -> Any:
        if not pool.running:
            raise RuntimeError("The workers of this epoch have stopped. Iterate over the loader again.")
        if epoch != pool.epoch:
            raise RuntimeError("A newer epoch of this RingLoader has begun. For two at once, make two loaders.")
        try:
            return pool.next_batch()
        except StopIteration:
            if not self.persistent_workers:
                self.close()
            raise

    def _read_here(self, order: Iterator[Sequence[Any]]) -> Any:
        """Without workers there is nothing to share, so each batch is filled in memory of its own."""
        indices, cuda = next(order), self.device.type == "cuda"
        try:
            reading = Reading(self.dataset, indices)
            layout = self._layout = self._layout or Layout(reading.first(), self.batch_size)
            tensors = [
                torch.empty((len(indices), *field.shape), dtype=field.dtype, device="cpu", pin_memory=cuda)
                for field in layout.fields
            ]
            reading.fill(Batch(layout, tensors))
        except StopIteration as error:
            raise RuntimeError("The dataset raised StopIteration.") from error
        return layout.assemble([tensor.to(self.device, non_blocking=cuda) for tensor in tensors])


class _Epoch(Iterator[Any]):
    """Not a generator, so that a caller may catch one sample's error and go on with the next batch."""

    def __init__(self, loader: RingLoader, next_batch: Callable[[], Any]) -> None:
        self._loader = loader
        self._next_batch: Callable[[], Any] | None = next_batch

    def __next__(self) -> Any:
        if self._next_batch is None:
            raise StopIteration
        try:
            return self._next_batch()
        except StopIteration:
            self._next_batch = None
            raise

    def __len__(self) -> int:
        return len(self._loader)


def _whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


def _available_device(name: torch.device | str | int | None) -> torch.device:
    device = torch.device("cpu" if name is None else name)
    if device.type == "cuda":
        missing = (device.index or 0) >= torch.cuda.device_count()
    else:
        missing = device.type == "mps" and not torch.backends.mps.is_available()
    if missing:
        raise UnavailableError(f'This machine has no device "{device}".', 'Pass device="cpu", or leave it out.')
    return device
