"""The processes that train one model together with torch DDP. A process that trains alone is a group of one."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import msgspec
import torch
from torch import distributed

from segtui.errors import SegtuiError, Stopped
from segtui.record.state.reader import RunReader
from segtui.worker.job import Job

T = TypeVar("T")

_POLL_S = 0.2
_LOOPBACK = "127.0.0.1"
_TIMEOUT = timedelta(hours=2)  # the others wait this long while rank 0 validates; a dead rank is noticed at once
_RESUME = "Mend what ended it, then `segtui resume` continues all ranks from the last save."


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    on_this_gpu: int = 1  # ranks, with this one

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

    def gather(self, value: T, kind: Any = Any) -> list[T]:
        """Every rank's value, in order of rank. They travel as JSON, since a pickle from the network can run code.

        `kind` is their type, if JSON alone does not give it.
        """
        if self.count == 1:
            return [value]
        text = json.dumps(msgspec.to_builtins(value)).encode()
        longest = torch.tensor(len(text))
        distributed.all_reduce(longest, distributed.ReduceOp.MAX)
        own = torch.frombuffer(bytearray(text.ljust(int(longest))), dtype=torch.uint8)
        texts = [torch.empty_like(own) for _ in range(self.count)]
        distributed.all_gather(texts, own)
        return [msgspec.convert(json.loads(each.numpy().tobytes()), kind) for each in texts]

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
    uses_nccl = all(gpus) and len(set(gpus)) == len(gpus)
    backend, may_leave = "cpu:gloo,cuda:nccl" if uses_nccl else "gloo", not uses_nccl
    try:
        distributed.init_process_group(
            backend, store=store, rank=job.shard, world_size=job.num_shards, timeout=_TIMEOUT
        )
        yield Ranks(job.shard, job.num_shards, gpus.count(gpus[job.shard]))
        may_leave = True
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        if job.stopping or job.folder.stop_file.exists():
            raise Stopped from None
        raise SegtuiError("Its connection to another rank was lost.", _RESUME, kind="rank-lost") from error
    finally:
        # Leaving NCCL waits for the other ranks, which after a fault would be waiting for this one. Its process ends
        # instead, and they notice that at once.
        if may_leave and distributed.is_initialized():
            distributed.destroy_process_group()


def _meet(job: Job) -> tuple[distributed.Store, list[str | None]]:
    """Ranks find each other through the run's events, which need no lock and no port agreed beforehand."""
    began, host = time.time(), socket.gethostname()
    gpu = str(torch.cuda.get_device_properties(job.device).uuid) if job.device.type == "cuda" else None
    places = _exchange(job, began, "place", {"host": host, "gpu": gpu})
    one_host = all(place["host"] == host for place in places)
    if one_host:  # whatever the shell has set for jobs on several nodes
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = (
            "lo0" if sys.platform == "darwin" else "lo"
        )
    store = None if job.shard else _open_store(one_host)
    port = _exchange(job, began, "store", {"port": store and store.port})[0]["port"]
    address = _LOOPBACK if places[0]["host"] == host else places[0]["host"]
    return store or distributed.TCPStore(address, port), [place["gpu"] for place in places]


def _open_store(one_host: bool) -> distributed.TCPStore:
    """torch listens on every interface, whatever address it is given, unless it is handed a socket."""
    listener = socket.create_server((_LOOPBACK, 0)) if one_host else None
    port, handle = (listener.getsockname()[1], listener.detach()) if listener else (0, None)
    return distributed.TCPStore(_LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=handle)


def _exchange(job: Job, began: float, name: str, facts: dict[str, Any]) -> list[dict[str, Any]]:
    """Record our facts, and wait for those of every rank."""
    job.report.info(**{name: facts})
    reader = RunReader(job.folder)
    while True:
        ranks = reader.poll().ranks
        if all(rank.working and name in rank.attempt.info for rank in ranks):
            return [rank.attempt.info[name] for rank in ranks]
        for rank in ranks:
            # An attempt that ended before ours began is an earlier one, which a resume or a requeue will follow.
            ended_since = (rank.attempt.ended or rank.attempt.updated) > began or rank.attempt.number >= job.attempt
            if not rank.working and rank.status != "queued" and ended_since:
                if rank.status == "stopped":
                    raise Stopped
                raise SegtuiError(f"Rank {rank.attempt.rank} ended before it joined.", _RESUME, kind="rank-lost")
        time.sleep(_POLL_S)
