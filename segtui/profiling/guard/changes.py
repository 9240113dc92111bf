"""What becomes of a guarded script's changes: its new files are kept, and existing ones stay as they were."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import sys
from dataclasses import dataclass, field
from pathlib import Path

from segtui.profiling.guard.confine import SHARED_MEMORY
from segtui.record.storage.files import temporary_name

CHECKPOINT = re.compile(
    r"\.(?:pt|pth|bin|tar|pkl|h5|hdf5|keras|npz|onnx|safetensors)\b|ckpt|checkpoint|weights|model|best|last|latest",
    re.IGNORECASE,
)
JOURNAL = re.compile(r"[-.](?:wal|shm|journal)$")
FILE_CLOCK_LAG_S = 0.02


@dataclass
class Changes:
    keeps_new: bool = True
    first_step: float | None = None  # a checkpoint from before it is a download, and not a barely trained model
    spared: list[str] = field(default_factory=list)  # existing files that the script changed or removed
    dropped: list[str] = field(default_factory=list)  # checkpoints that it saved, which a real run might resume from

    def settle(self, mirror: Path, real: Path = Path("/")) -> None:
        """Go through a folder of changes and the real one that it stands for."""
        with contextlib.suppress(OSError):
            for entry in sorted(mirror.iterdir()):
                target = real / entry.name
                # Beside the real study.db, the study.db-wal of its copy would be applied to it.
                of_a_copy = JOURNAL.search(entry.name) and (real / JOURNAL.sub("", entry.name)).exists()
                with contextlib.suppress(OSError):
                    if os.path.lexists(target):
                        self._spare(entry, target)
                    elif self.keeps_new and real != SHARED_MEMORY and not of_a_copy:
                        self._keep(entry, target)

    def _spare(self, entry: Path, real: Path) -> None:
        ours, theirs = entry.lstat(), real.lstat()
        if _is_folder(entry) and _is_folder(real):
            made_anew = sys.platform == "linux" and any(name.endswith("overlay.opaque") for name in os.listxattr(entry))
            self.spared += [str(real)] * made_anew
            self.settle(entry, real)
        elif ours.st_mtime_ns != theirs.st_mtime_ns and theirs.st_size and "__pycache__" not in real.parts:
            self.spared.append(str(real))

    def _is_late(self, entry: Path) -> bool:
        return self.first_step is not None and entry.lstat().st_mtime + FILE_CLOCK_LAG_S > self.first_step

    def _is_checkpoint(self, entry: Path) -> bool:
        """A folder is one if it holds one, and nothing from before the first step."""
        if not _is_folder(entry):
            return self._is_late(entry) and bool(CHECKPOINT.search(entry.name))
        inside = list(entry.iterdir())
        return all(map(self._is_late, inside)) and any(self._is_checkpoint(each) for each in inside if each.is_file())

    def _keep(self, entry: Path, real: Path) -> None:
        mode = entry.lstat().st_mode
        if self._is_checkpoint(entry):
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
