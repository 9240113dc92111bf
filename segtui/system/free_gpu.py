"""Which GPUs are free, and which one `auto` takes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from segtui.record.storage.claim import Taken, claim
from segtui.record.storage.folder import cache_folder
from segtui.system.gpu import Gpu, GpuReading, Nvml

# A desktop, or an older driver's own reserve, takes this much of a GPU on which nobody computes.
IDLE_BYTES, IDLE_SHARE, IDLE_PERCENT = 1_000_000_000, 0.03, 10


def is_free(reading: GpuReading, processes: Mapping[int, int | None] | None) -> bool:
    """Memory counts as well as processes, since a container may be shown none of the host's."""
    if processes or (reading.utilisation_percent or 0) >= IDLE_PERCENT:
        return False
    if reading.used_bytes is None or reading.total_bytes is None:
        return processes is not None and reading.utilisation_percent is not None  # or else nothing is known
    return reading.used_bytes < max(IDLE_BYTES, IDLE_SHARE * reading.total_bytes)


@dataclass(frozen=True)
class Candidate:
    gpu: Gpu
    free: bool
    free_bytes: int | None


def best_first(nvml: Nvml, gpus: Sequence[Gpu]) -> list[Candidate]:
    """The free ones, largest first and otherwise in their own order; then the others, by the memory that is left."""

    def judged(gpu: Gpu) -> tuple[tuple[bool, int], Candidate]:
        reading = nvml.read(gpu)
        free = is_free(reading, nvml.processes(gpu))
        room = (reading.total_bytes if free else reading.free_bytes) or 0
        return (not free, -room), Candidate(gpu, free, reading.free_bytes)

    return [candidate for _, candidate in sorted(map(judged, gpus), key=lambda pair: pair[0])]


def take(candidates: Sequence[Candidate], run: Path, held: contextlib.ExitStack) -> tuple[Candidate, bool] | None:
    """The best GPU for one rank of a run, and whether no other run of ours has it. It is kept until `held` closes.

    A GPU looks free for some seconds after a run has chosen it, so runs that start together go by claims. Ranks of one
    run never share a GPU: None means that they hold all of them, or that no claim can be written.
    """
    for exclusive in (True, False):
        for candidate in candidates:
            uuid = candidate.gpu.uuid.replace("/", "-")
            with contextlib.suppress(Taken, OSError), contextlib.ExitStack() as claims:
                if exclusive:
                    claims.enter_context(claim(cache_folder() / "gpus" / uuid, run.name))
                claims.enter_context(claim(run / f".{uuid}", run.name))
                held.push(claims.pop_all())
                return candidate, exclusive
    return None
