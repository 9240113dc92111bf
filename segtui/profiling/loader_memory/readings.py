"""The memory of this process and its loader workers, read from the inside so that it can be tied to a stage."""

from __future__ import annotations

import contextlib
import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader

from segtui.data import RingLoader
from segtui.data.ring.pool import PICKLING_ERRORS, cannot_spawn
from segtui.internals.torch import stop_persistent_workers

EMPTY_WORKER_BATCHES = 64


@dataclass(frozen=True)
class ProcessMemory:
    """In bytes. Only Linux has more than `private` (the USS)."""

    private: int
    pss: int | None = None
    heap: int | None = None  # resident anonymous memory: neither a mapped file nor shared memory
    heap_share: int | None = None  # the same, with each page divided among the processes that map it
    shm_share: int | None = None


@dataclass(frozen=True)
class TreeMemory:
    """In bytes, or None where this system does not tell."""

    pss: int | None
    shm: int | None
    own_heap: int | None  # the parent's
    added_heap: int | None  # the tree's anonymous PSS beyond the parent's: what would be freed with its children
    workers: tuple[ProcessMemory | None, ...]


def read_process(pid: int) -> ProcessMemory | None:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
        size = {name: 1024 * int(rest.split()[0]) for name, rest in (line.split(":") for line in lines)}
        private = size["Private_Clean"] + size["Private_Dirty"]
        return ProcessMemory(private, size["Pss"], size["Anonymous"], size.get("Pss_Anon"), size.get("Pss_Shmem"))
    except (OSError, KeyError):
        try:
            info = psutil.Process(pid).memory_full_info()
        except psutil.Error:  # it has exited, or macOS refuses
            return None
        return ProcessMemory(info.uss, getattr(info, "pss", None))


def read_tree(worker_pids: Sequence[int] = ()) -> TreeMemory:
    me = psutil.Process()
    found = {process.pid: read_process(process.pid) for process in [me, *me.children(recursive=True)]}
    alive = {pid: memory for pid, memory in found.items() if memory is not None}

    def total(name: str) -> int | None:
        sizes = [getattr(memory, name) for memory in alive.values()]
        return sum(sizes) if sizes and None not in sizes else None

    heap_share, shm_share = total("heap_share"), total("shm_share")
    own_heap = alive[me.pid].heap if me.pid in alive else None
    return TreeMemory(
        pss=total("pss"),
        shm=None if shm_share is None else max(shm_share, _open_shm(list(alive))),
        own_heap=own_heap,
        added_heap=None if heap_share is None or own_heap is None else heap_share - own_heap,
        workers=tuple(found.get(pid) for pid in worker_pids),
    )


def _open_shm(pids: Sequence[int]) -> int:
    """A batch on its way from a DataLoader worker is an open file that no process maps, so PSS misses it."""
    sizes = {}
    for pid in pids:
        try:
            links = list(Path(f"/proc/{pid}/fd").iterdir())
        except OSError:  # it has exited
            continue
        for link in links:
            with contextlib.suppress(OSError):  # closed meanwhile
                if link.readlink().is_relative_to("/dev/shm"):
                    status = link.stat()
                    sizes[status.st_ino] = 512 * status.st_blocks
    return sum(sizes.values())


def start_method(loader: Any) -> str:
    return (loader.multiprocessing_context or multiprocessing).get_start_method()


def start_workers(loader: Any) -> list[int]:
    """Start the workers of a RingLoader or a DataLoader that has some, and return their PIDs."""
    if not loader.persistent_workers:
        raise ValueError("Only persistent workers can be watched from one epoch to the next.")
    if isinstance(loader, RingLoader):
        loader.start()
        return loader.worker_pids
    before = set(multiprocessing.active_children())
    try:
        iter(loader)
    except PICKLING_ERRORS as error:
        if "pickle" not in str(error) and "local object" not in str(error):  # the latter is Python 3.13's wording
            raise
        raise cannot_spawn(error) from error
    return sorted(child.pid for child in set(multiprocessing.active_children()) - before if child.pid)


@contextlib.contextmanager
def empty_worker(loader: Any) -> Iterator[ProcessMemory | None]:
    """What one worker of this kind of loader costs here with nothing to load. A spawned one imports torch anew."""
    empty = type(loader)(
        _Empty(_classes_of(loader.dataset)),
        num_workers=1,
        multiprocessing_context=loader.multiprocessing_context,
        persistent_workers=True,
        generator=torch.Generator(),  # so that measuring leaves the run's own random numbers alone
    )
    try:
        (pid,) = start_workers(empty)
        for _ in empty:
            pass
        yield read_process(pid)
    finally:
        stop_workers(empty)


def stop_workers(loader: Any) -> None:
    if isinstance(loader, RingLoader):
        loader.close()
    elif isinstance(loader, DataLoader):
        stop_persistent_workers(loader)


class _Empty:
    """Carries classes, so that a spawned worker imports their modules, as a real one has to."""

    def __init__(self, classes: list[type]) -> None:
        self.classes = classes

    def __len__(self) -> int:
        return EMPTY_WORKER_BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.zeros(16)


def _classes_of(dataset: Any) -> list[type]:
    """Looks through wrappers such as Subset and ConcatDataset."""
    attributes = getattr(dataset, "__dict__", {})
    inner = [attributes["dataset"]] if "dataset" in attributes else attributes.get("datasets")
    wrapped = inner if isinstance(inner, list) else []
    return [type(dataset), *(kind for each in wrapped for kind in _classes_of(each))]
