"""RAM by stage, and the check `no-worker-copies`, for any workload that loads through workers.

    with MemoryCheck(job.report) as memory:      # the stage "start"
        dataset = ...
        memory.stage("dataset")
        loader = RingLoader(dataset, ...)        # or a DataLoader with persistent workers
        memory.watch(loader)                     # starts its workers; the stage "loader"
        model = ...
        memory.stage("model")
        for epoch in range(epochs):
            ...
            memory.stage(f"epoch {epoch + 1}")
        results |= memory.finish()               # reports the check; call it before the loader is closed

Keep this order. Workers forked after the model is loaded keep its old pages alive as training changes them.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from segtui.profiling.loader_memory.heap_trim import HeapTrimmer
from segtui.profiling.loader_memory.readings import (
    ProcessMemory,
    TreeMemory,
    empty_worker,
    read_tree,
    start_method,
    start_workers,
)
from segtui.profiling.loader_memory.verdict import CHECK, TOLERANCE_BYTES, Evidence, judge_copies
from segtui.units import format_bytes
from segtui.worker.reporter import Reporter

SAMPLE_S = 0.5
SAMPLING_SHARE = 0.03  # of one core at most: reading PSS walks every mapped page, and slows what is being timed


class MemoryCheck:
    def __init__(self, report: Reporter, tolerance: int = TOLERANCE_BYTES) -> None:
        self._report = report
        self._tolerance = tolerance
        self._loader: Any = None
        self._pids: list[int] = []
        self._empty_worker: ProcessMemory | None = None
        self._empty_loader = contextlib.ExitStack()
        self._trimmer: HeapTrimmer | None = None
        self._stages: dict[str, TreeMemory] = {}
        self._peaks: dict[str, int] = {}
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, name="segtui-memory-check", daemon=True)

    def __enter__(self) -> Self:
        self.stage("start")
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        if self._sampler.is_alive():
            self._sampler.join()
        self._empty_loader.close()

    def stage(self, name: str) -> None:
        """Record the RAM of the whole process tree at the end of a stage."""
        reading = self._stages[name] = self._read()
        self._report.results(ram_by_stage_bytes={name: stage.pss for name, stage in self._stages.items()})
        workers = ", ".join(format_bytes(worker.private if worker else None) for worker in reading.workers)
        print(
            f"RAM after {name}: {format_bytes(reading.pss)}" + (f"; private to workers: {workers}" if workers else "")
        )

    def watch(self, loader: Any, warm_up: Callable[[], object] | None = None) -> None:
        """Measure an empty worker, start the loader's own, and follow their memory from here on.

        What workers allocate on their first reads counts to the first epoch, unless `warm_up` makes those reads.
        """
        self._loader = loader
        if loader.num_workers:
            self._empty_worker = self._empty_loader.enter_context(empty_worker(loader))
            # A page that the parent rewrites leaves its old version with the forked workers. In a lone worker that
            # would look private, so the empty one stays to share it.
            if loader.num_workers > 1 or start_method(loader) != "fork":
                self._empty_loader.close()
            self._trimmer = HeapTrimmer(loader)
            self._pids = start_workers(loader)
        if warm_up:
            warm_up()
        self.stage("loader")
        self._sampler.start()  # only now, so that no worker is forked while it holds a lock

    def finish(self, batch_bytes: int | None = None) -> dict[str, Any]:
        """Report the check and return the results. A RingLoader knows its `batch_bytes`, a DataLoader does not."""
        evidence = self._evidence(batch_bytes or getattr(self._loader, "batch_bytes", None) or 0)
        self.__exit__()
        if evidence:
            self._report.check(CHECK, *judge_copies(evidence, self._tolerance))
        elif self._pids:
            self._report.warn(CHECK, f"{CHECK} was not checked: the workers' private memory could not be read.")
        else:
            self._report.check(CHECK, True, "There are no workers, so nothing can be copied.")
        return {
            "worker_private_bytes": self._peaks.get("private"),
            "worker_copied_bytes": evidence.copied if evidence else None,
            "empty_worker_bytes": evidence.empty_worker if evidence else None,
            "shm_bytes": self._peaks.get("shm"),
            "peak_pss_bytes": self._peaks.get("pss"),
            "ram_by_stage_bytes": {name: stage.pss for name, stage in self._stages.items()},
        }

    def _read(self) -> TreeMemory:
        with self._lock:
            reading = read_tree(self._pids)
            private = {number: worker.private for number, worker in enumerate(reading.workers) if worker}
            self._report.log(**{f"worker_{number}_private_bytes": size for number, size in private.items()})
            sizes = {"pss": reading.pss, "shm": reading.shm, "added_heap": reading.added_heap}
            for name, size in {**sizes, "private": _most(private.values())}.items():
                if size is not None:
                    self._peaks[name] = max(size, self._peaks.get(name, size))
            return reading

    def _sample(self) -> None:
        cost = 0.0
        while not self._done.wait(max(SAMPLE_S, cost / SAMPLING_SHARE)):
            began = time.thread_time()
            self._read()
            cost = time.thread_time() - began

    def _evidence(self, batch_bytes: int) -> Evidence | None:
        if self._empty_worker is None or self._trimmer is None:
            return None
        self._trimmer.trim(self._pids)
        at_rest = [worker for worker in self._read().workers if worker]
        if len(at_rest) < len(self._pids):
            return None
        method = start_method(self._loader)
        heap = _most(worker.heap for stage in self._stages.values() for worker in stage.workers if worker)
        began = self._empty_worker.heap
        before, after = self._stages["start"].own_heap, self._stages["loader"].own_heap
        if method != "fork" and began is not None and before is not None and after is not None:
            began += after - before  # the dataset, which a forked empty worker has inherited and a spawned one lacks
        return Evidence(
            start_method=method,
            private=tuple(worker.private for worker in at_rest),
            empty_worker=self._empty_worker.private,
            buffers=(self._loader.prefetch_factor + 1) * batch_bytes,  # those prefetched, and the samples of one more
            peak_pss=self._peaks.get("pss"),
            peak_added_heap=self._peaks.get("added_heap"),
            allocated=None if heap is None or began is None else heap - began,
        )


def _most(sizes: Iterable[int | None]) -> int | None:
    return max((size for size in sizes if size is not None), default=None)
