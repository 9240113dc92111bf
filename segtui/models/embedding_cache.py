"""Image embeddings, kept in RAM up to a budget and on disk up to a cap."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import safetensors.torch
import torch

from segtui.models.transfer import to_device
from segtui.record.storage.files import atomic_write

_LEAVE_FREE_BYTES = 1_000_000_000  # a cache must never be why a checkpoint cannot be written


def fingerprint(weights: Iterable[torch.Tensor], *settings: object) -> str:
    """Names an encoder by what it computes, so that a model changed in place never meets its old embeddings."""
    digest = hashlib.sha256(repr(settings).encode())
    for tensor in weights:
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:24]


class DiskCache:
    """Files under one folder that all runs share. The least recently used go first, but never those a run needs."""

    def __init__(self, root: Path, cap_bytes: int) -> None:
        self._root, self._cap = root, cap_bytes
        self._needed: set[str] = set()
        self._scan()

    def read(self, name: str) -> list[torch.Tensor] | None:
        """None for a file that is missing or damaged: another run may have evicted it."""
        if not self._cap:
            return None
        try:
            stored = safetensors.torch.load_file(self._root / name)
            tensors = [stored[str(level)] for level in range(len(stored))]
        except (OSError, KeyError, safetensors.SafetensorError):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._root / name)
        return tensors or None

    def capacity_bytes(self) -> int:
        """What it can hold, on a disk that may be nearly full."""
        try:
            existing = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
            return max(min(self._cap, self._used + shutil.disk_usage(existing).free - _LEAVE_FREE_BYTES), 0)
        except OSError:
            return 0

    def need(self, name: str) -> None:
        self._needed.add(name)
        self._spare.pop(name, None)

    def write(self, name: str, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether there was room."""
        if not self._cap:
            return False
        data = safetensors.torch.save({str(level): tensor for level, tensor in enumerate(tensors)})
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            self._used -= self._spare.pop(name, 0)
            free = shutil.disk_usage(self._root).free - _LEAVE_FREE_BYTES
            if not self._shrink_to(min(self._cap, self._used + free) - len(data)):
                return False
            with atomic_write(self._root / name) as file:
                file.write(data)
        except OSError:
            return False
        self._used += len(data)
        self._spare[name] = len(data)
        return True

    def trim(self) -> None:
        """Counts the folder again and enforces the cap, which runs side by side can overstep together."""
        if self._cap:
            self._scan()
            self._shrink_to(self._cap)

    def _scan(self) -> None:
        found = []
        with contextlib.suppress(OSError):
            for entry in os.scandir(self._root):
                with contextlib.suppress(OSError):
                    if entry.name.endswith((".safetensors", ".tmp")):
                        found.append((entry.stat().st_mtime_ns, entry.name, entry.stat().st_size))
        self._used = sum(size for _, _, size in found)
        self._spare = {name: size for _, name, size in sorted(found) if name not in self._needed}

    def _shrink_to(self, size: int) -> bool:
        while size >= 0 and self._used > size and self._spare:
            oldest = next(iter(self._spare))
            self._used -= self._spare.pop(oldest)
            with contextlib.suppress(OSError):
                (self._root / oldest).unlink()
        return self._used <= size


class EmbeddingCache:
    """One encoder's embeddings, [1, C, H, W] at each level, by a digest of their image.

    Training visits every image once an epoch, so evicting from RAM gains nothing: the first to come stay there, and
    the rest are read from disk. Those in RAM are written to disk as well while there is room, for the next run.
    With `gpu_bytes`, that much stays on the GPU, and goes nowhere else: it encodes faster than a disk reads.
    """

    def __init__(self, encoder: str, ram_bytes: int, disk: DiskCache, device: torch.device, gpu_bytes: int = 0) -> None:
        self._gpu_room = gpu_bytes
        self._encoder, self._budget, self._disk, self._device = encoder, ram_bytes, disk, device
        self._in_ram: dict[str, list[torch.Tensor]] = {}
        self._on_disk: set[str] = set()
        self.ram_bytes = 0
        self.adopts = True

    def __contains__(self, digest: str) -> bool:
        return digest in self._in_ram or digest in self._on_disk

    def adopt(self, digest: str) -> bool:
        """Takes over what an earlier run left on disk, if it did."""
        stored = self._disk.read(self._name(digest)) if self.adopts and digest not in self else None
        if stored and not self._hold(digest, stored):
            self._spill(digest)
        return digest in self

    def put(self, digest: str, embeddings: Sequence[torch.Tensor]) -> bool:
        """Whether there was room."""
        # Channels last, which is how the decoder reads them.
        stored = [level.movedim(1, -1).contiguous() for level in embeddings]
        if stored[0].is_cuda and (size := sum(level.nbytes for level in stored)) <= self._gpu_room:
            self._in_ram[digest], self._gpu_room = [level.clone() for level in stored], self._gpu_room - size
            return True
        stored = [level.cpu() for level in stored]
        written = self._disk.write(self._name(digest), stored)
        if not self._hold(digest, stored) and written:
            self._spill(digest)
        return digest in self

    def stored(self, digest: str) -> list[torch.Tensor] | None:
        """The embeddings as [1, H, W, C], wherever they are kept."""
        if digest in self._on_disk:
            return self._disk.read(self._name(digest))
        return self._in_ram.get(digest)

    def get(self, digest: str) -> list[torch.Tensor] | None:
        """The embeddings on the device."""
        if (stored := self.stored(digest)) is None:
            return None
        return [to_device(level, self._device).permute(0, 3, 1, 2) for level in stored]

    def capacity_bytes(self) -> int:
        """What it can hold in all, asked before it is filled."""
        return self._gpu_room + self._budget + self._disk.capacity_bytes()

    def counts(self) -> dict[str, int]:
        return {"in_ram": len(self._in_ram), "on_disk": len(self._on_disk), "ram_bytes": self.ram_bytes}

    def trim(self) -> None:
        self._disk.trim()

    def _name(self, digest: str) -> str:
        return f"{self._encoder}-{digest}.safetensors"

    def _hold(self, digest: str, stored: list[torch.Tensor]) -> bool:
        size = sum(level.nbytes for level in stored)
        if self.ram_bytes + size > self._budget:
            return False
        # A copy, because what was read from disk is only a mapping of its file.
        self._in_ram[digest] = [
            level.pin_memory() if self._device.type == "cuda" else level.clone() for level in stored
        ]
        self.ram_bytes += size
        return True

    def _spill(self, digest: str) -> None:
        self._on_disk.add(digest)
        self._disk.need(self._name(digest))
