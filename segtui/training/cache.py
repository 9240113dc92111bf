"""The cache of encoder features that a training run may use, within the room that this machine has."""

from __future__ import annotations

import math

from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.record.state.reader import read_run
from segtui.worker.job import Job


def ram_room(job: Job) -> float:
    """This rank's part of what is free, and of the run's limit."""
    room = [job.limits.get("ram_bytes"), read_run(job.folder).info.get("ram_free_bytes")]
    return min((size / job.num_shards for size in room if size), default=math.inf)


def open_cache(encoder: str, job: Job, ram_bytes: int, disk_bytes: int, gpu_bytes: int = 0) -> EmbeddingCache:
    """`encoder` is a fingerprint. RAM is held to a quarter of the room."""
    ram_bytes = int(min(ram_bytes, ram_room(job) / 4))
    return EmbeddingCache(encoder, ram_bytes, DiskCache(job.cache / "embeddings", disk_bytes), job.device, gpu_bytes)
