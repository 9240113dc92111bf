"""Which runs there are, and which have been started again, at the cost of one `stat` while nothing changes."""

from __future__ import annotations

import os
import time

from segtui.record.storage.folder import runs_folder

RESCAN_S = 60  # a resume by another user may not be allowed to update the folder's timestamp


def version_of(run: str) -> int | None:
    """It changes with each new attempt."""
    try:
        return os.stat(f"{run}/ranks").st_mtime_ns  # noqa: PTH116 (paths cost more than the call)
    except OSError:
        return None


class RunIndex:
    def __init__(self) -> None:
        self.folder = runs_folder()
        self._stamp: int | None = None
        self._due = 0.0

    def scan(self) -> dict[str, int | None] | None:
        """The version of each run by its id, or None if nothing can have changed since the last scan."""
        try:
            stamp = self.folder.stat().st_mtime_ns
        except OSError:
            stamp = None
        changed, now = stamp != self._stamp, time.monotonic()
        if not changed and now < self._due:
            return None
        # A second change within one tick of the file system's clock leaves the same stamp, so look once more.
        self._stamp, self._due = stamp, now if changed else now + RESCAN_S
        try:
            with os.scandir(self.folder) as entries:
                return {e.name: version_of(e.path) for e in entries if not e.name.startswith(".") and e.is_dir()}
        except OSError:
            return {}
