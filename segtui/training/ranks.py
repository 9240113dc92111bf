"""The processes that train one model together with torch DDP. A process that trains alone is a group of one."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from segtui.errors import SegtuiError, Stopped
from segtui.record.reader import RunReader
from segtui.worker.job import Job

T = TypeVar("T")

_POLL_S = 0.2
_TIMEOUT = timedelta(hours=2)  # the others wait this long while rank 0 validates; a dead rank is noticed at once
_RESUME = "Mend what ended it, then `segtui resume` continues all ranks from the last save."


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Rank 0 alone validates and writes files."""
        return self.rank == 0

    def agree(self, seconds: float, stopping: bool) -> float:
        """The time by which every rank goes, so that all end after the same step. A stop of one stops all.

        This travels on the CPU, so it does not wait for a GPU.
        """
        if self.count == 1:
            return seconds
        shared = torch.tensor([seconds, stopping], dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        if shared[1]:
            raise Stopped
        return float(shared[0])

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in order of rank."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def synchronised(self, module: torch.nn.Module, find_unused: bool) -> torch.nn.Module:
        """`module`, with its gradients averaged over the ranks."""
        if self.count == 1:
            return module
        return torch.nn.parallel.DistributedDataParallel(module, find_unused_parameters=find_unused)


@contextlib.contextmanager
def join_ranks(job: Job) -> Iterator[Ranks]:
    if job.num_shards == 1:
        yield Ranks()
        return
    job.report.phase("join ranks")
    store, gpus = _meet(job)
    # NCCL refuses two ranks on one GPU.
    backend = "cpu:gloo,cuda:nccl" if all(gpus) and len(set(gpus)) == len(gpus) else "gloo"
    try:
        distributed.init_process_group(
            backend, store=store, rank=job.shard, world_size=job.num_shards, timeout=_TIMEOUT
        )
        yield Ranks(job.shard, job.num_shards)
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        if job.stopping or job.folder.stop_file.exists():
            raise Stopped from None
        raise SegtuiError("Its connection to another rank was lost.", _RESUME, kind="rank-lost") from error
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _meet(job: Job) -> tuple[distributed.Store, list[str | None]]:
    """Ranks find each other through the run's events, which need no lock and no port agreed beforehand."""
    began, host = time.time(), socket.gethostname()
    gpu = str(torch.cuda.get_device_properties(job.device).uuid) if job.device.type == "cuda" else None
    store = None if job.shard else distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    job.report.info(rendezvous={"host": host, "port": store and store.port, "gpu": gpu})
    reader = RunReader(job.folder)
    while True:
        ranks = reader.poll().ranks
        if all(rank.working and "rendezvous" in rank.attempt.info for rank in ranks):
            break
        for rank in ranks:
            # An attempt that ended before ours began is an earlier one, which a resume or a requeue will follow.
            ended_since = (rank.attempt.ended or rank.attempt.updated) > began or rank.attempt.number >= job.attempt
            if not rank.working and rank.status != "queued" and ended_since:
                if rank.status == "stopped":
                    raise Stopped
                raise SegtuiError(f"Rank {rank.attempt.rank} ended before it joined.", _RESUME, kind="rank-lost")
        time.sleep(_POLL_S)
    places = [rank.attempt.info["rendezvous"] for rank in ranks]
    address = "127.0.0.1" if places[0]["host"] == host else places[0]["host"]
    return store or distributed.TCPStore(address, places[0]["port"]), [place["gpu"] for place in places]
