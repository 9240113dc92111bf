"""What becomes of a guarded script's changes: its new files are kept, and existing ones stay as they were."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path

from segtui.profiling.guard.confine import SHARED_MEMORY
from segtui.record.files import temporary_name

CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".pkl", ".h5", ".keras")
FILE_CLOCK_LAG_S = 0.02


@dataclass
class Changes:
    first_step: float | None = None  # a checkpoint from before it is a download, and not a barely trained model
    spared: list[str] = field(default_factory=list)  # existing files that the script changed or removed
    dropped: list[str] = field(default_factory=list)  # checkpoints that it saved, which a real run might resume from

    def settle(self, mirror: Path, real: Path = Path("/")) -> None:
        """Go through a folder of changes and the real one that it stands for."""
        with contextlib.suppress(OSError):
            entries = sorted(mirror.iterdir())
            existing = [each.name for each in entries if os.path.lexists(real / each.name)]
            opened = tuple(name for name in existing if not _is_folder(mirror / name))
            for entry in entries:
                with contextlib.suppress(OSError):
                    if entry.name in existing:
                        self._spare(entry, real / entry.name)
                    # Beside the real study.db, the study.db-wal of its copy would be applied to it.
                    elif real != SHARED_MEMORY and (_is_folder(entry) or not entry.name.startswith(opened)):
                        self._keep(entry, real / entry.name)

    def _spare(self, entry: Path, real: Path) -> None:
        ours, theirs = entry.lstat(), real.lstat()
        if _is_folder(entry) and _is_folder(real):
            self.settle(entry, real)
        elif ours.st_mtime_ns != theirs.st_mtime_ns and theirs.st_size and "__pycache__" not in real.parts:
            self.spared.append(str(real))

    def _is_checkpoint(self, entry: Path) -> bool:
        trained = self.first_step is not None and entry.lstat().st_mtime + FILE_CLOCK_LAG_S > self.first_step
        return trained and entry.suffix in CHECKPOINTS

    def _keep(self, entry: Path, real: Path) -> None:
        mode = entry.lstat().st_mode
        if self._is_checkpoint(entry) or (stat.S_ISDIR(mode) and any(map(self._is_checkpoint, entry.iterdir()))):
            self.dropped.append(str(real))
        elif stat.S_ISDIR(mode):
            real.mkdir(stat.S_IMODE(mode))
            self.settle(entry, real)
            real.rmdir()  # only if nothing was kept in it
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            draft = temporary_name(real)
            try:
                Path(shutil.move(entry, draft)).rename(real)
            finally:
                draft.unlink(missing_ok=True)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
