"""The check `no-worker-copies`: from measured memory to a verdict in words."""

from __future__ import annotations

from dataclasses import dataclass

from segtui.units import format_bytes

CHECK = "no-worker-copies"
# What a worker may hold unexplained. Libraries that it loads on first use take some of this.
TOLERANCE_BYTES = 64 * 2**20

_CAUSES = {
    "pickled": (
        "with start method {method} every worker is sent its own copy of the dataset's arrays and Python objects",
        "keep the data in torch tensors, which are shared, or in a file that each worker maps with np.load(..., "
        'mmap_mode="r"); or use fork',
    ),
    "touched": (
        "the dataset holds many Python objects, and reading one writes its reference count, so forked workers copy "
        "its page (changing data in place does the same)",
        "pack the records into a few numpy arrays or tensors",
    ),
    "allocated": (
        "each worker builds data of its own: a clone, a file loaded on first use, or a cache that grows",
        "load it once before the workers start, as tensors in shared memory (share_memory_), and only read it there",
    ),
}


@dataclass(frozen=True)
class Evidence:
    """Sizes are in bytes, and None where the system does not tell."""

    start_method: str
    private: tuple[int, ...]  # each worker's USS at the end, idle and with its freed memory handed back
    empty_worker: int  # the USS of a worker with nothing to load
    buffers: int  # the batches that one worker may be holding
    peak_pss: int | None  # of the whole tree
    peak_added_heap: int | None  # the part of the tree's anonymous PSS that the workers add
    allocated: int | None  # how far a worker's heap outgrew what it began with; copy-on-write does not add to it

    @property
    def excess_by_uss(self) -> int:
        return max(0, sum(self.private) // len(self.private) - self.empty_worker - self.buffers)

    @property
    def excess_by_pss(self) -> int | None:
        if self.peak_added_heap is None:
            return None
        return max(0, self.peak_added_heap // len(self.private) - self.empty_worker - self.buffers)

    @property
    def copied(self) -> int:
        """The bytes in each worker that both measures call a copy.

        Either alone raises false alarms. USS counts the pages of a mapped file that only one worker has read, and the
        peak of PSS counts the temporaries of a large decode.
        """
        return self.excess_by_uss if self.excess_by_pss is None else min(self.excess_by_uss, self.excess_by_pss)

    @property
    def cause(self) -> str:
        if self.allocated is not None and self.allocated > self.copied / 2:
            return "allocated"
        return "touched" if self.start_method == "fork" else "pickled"


def judge_copies(evidence: Evidence, tolerance: int = TOLERANCE_BYTES) -> tuple[bool, str]:
    """Whether the check passes, and why."""
    count, private = len(evidence.private), sum(evidence.private) // len(evidence.private)
    who = "The worker" if count == 1 else f"Each of the {count} workers"
    expected = (
        f"an empty worker takes {format_bytes(evidence.empty_worker)} "
        f"and its batches up to {format_bytes(evidence.buffers)}"
    )
    if evidence.copied > tolerance:
        cause, fix = _CAUSES[evidence.cause]
        return False, (
            f"{who} holds a private copy of about {format_bytes(evidence.copied)} "
            f"({format_bytes(private)} in all, where {expected}). "
            f"Likely cause: {cause.format(method=evidence.start_method)}. Fix: {fix}. {_more_workers(evidence)}"
        )
    message = f"No copies. {who} keeps {format_bytes(private)} private, where {expected}."
    if evidence.excess_by_uss > tolerance:
        message += " The rest is pages of mapped files, which belong to the system's cache."
    elif (brief := evidence.excess_by_pss or 0) > tolerance:
        message += f" While it works it takes up to {format_bytes(brief)} more, which it frees again."
    elif evidence.copied:
        message += f" Up to {format_bytes(tolerance)} more is tolerated."
    return True, message


def _more_workers(evidence: Evidence) -> str:
    count, each = len(evidence.private), evidence.copied + evidence.empty_worker + evidence.buffers
    if evidence.peak_pss is None:
        return f"Every further worker would need {format_bytes(each)} of RAM."
    twice, many = 2 * count, max(8, 4 * count)
    needs = [format_bytes(evidence.peak_pss + (workers - count) * each) for workers in (twice, many)]
    return (
        f"RAM peaked at {format_bytes(evidence.peak_pss)}; "
        f"{twice} workers would need about {needs[0]}, and {many} about {needs[1]}."
    )
