"""The ring's memory: a file that has no name, so the kernel frees it with its last user, however that one ends."""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import tempfile
from multiprocessing import reduction
from pathlib import Path
from typing import Any

import numpy as np

from segtui.errors import SegtuiError
from segtui.units import format_bytes

SHM_FOLDER = Path("/dev/shm")


class SharedFile:
    """Opened empty before the workers start, so that they inherit it, and sized once a sample has been seen."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self._descriptor = descriptor
        self._folder = folder

    @classmethod
    def create(cls) -> SharedFile:
        folder = SHM_FOLDER if SHM_FOLDER.is_dir() else Path(tempfile.gettempdir())  # macOS has no /dev/shm
        with tempfile.TemporaryFile(dir=folder, prefix="segtui-ring-") as file:
            return cls(os.dup(file.fileno()), folder)

    def reserve(self, slots: int, slot_bytes: int) -> None:
        """Claim every page now. Merely sizing the file would succeed, and end in a bus error on some later write."""
        needed = slots * slot_bytes
        space = shutil.disk_usage(self._folder)
        if space.total and needed > space.free:  # a tmpfs without a limit reports a total of 0
            raise self._too_small(slots, slot_bytes)
        os.ftruncate(self._descriptor, needed)
        if hasattr(os, "posix_fallocate"):
            try:
                os.posix_fallocate(self._descriptor, 0, needed)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):  # another process took the room meanwhile
                    raise self._too_small(slots, slot_bytes) from error
                if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                    raise

    def map(self, slot_bytes: int) -> np.ndarray[Any, Any]:
        """The ring as bytes, one row a slot. The mapping lasts as long as any view of it."""
        # Faulting all pages in at once is several times cheaper than one by one during the first batches.
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return np.frombuffer(mmap.mmap(self._descriptor, 0, flags=flags), np.uint8).reshape(-1, slot_bytes)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (reduction.DupFd(self._descriptor), self._folder)

    def _too_small(self, slots: int, slot_bytes: int) -> SegtuiError:
        return SegtuiError(
            f"RingLoader needs {format_bytes(slots * slot_bytes)} of shared memory "
            f"({slots} batches of {format_bytes(slot_bytes)}), "
            f"but {self._folder} has {format_bytes(shutil.disk_usage(self._folder).free)} free.",
            "Lower the batch size, the number of workers or prefetch_factor, "
            "or enlarge /dev/shm (in Docker: --shm-size).",
            kind="shm-full",
        )


def _inherit(duplicate: Any, folder: Path) -> SharedFile:
    return SharedFile(duplicate.detach(), folder)
