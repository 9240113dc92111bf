"""What each result records of how it was made and from what, so that a later run can tell whether it still holds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segtui.data.rasters.storage import stored_files
from segtui.errors import InputError

BLOCK_BYTES = 1 << 20
# A setting, its value now, and an earlier value that will do. Exact outlines were once the default, and are within any.
_AS_GOOD = (("simplify", None, 0),)


class OtherSettings(InputError):
    """Ends the whole run, which could only pass old results off as its own, or mix its own with them."""

    def __init__(self, output: Path, name: str, difference: str) -> None:
        super().__init__(
            f"{output} holds results that were made with another model or other settings ({name}: {difference}).",
            "Go back to those, choose another output, or set overwrite=true to redo them with these.",
        )


@dataclass(frozen=True)
class Provenance:
    """A result that another program made has an empty one."""

    settings: dict[str, Any] = field(default_factory=dict)
    run: str | None = None

    @classmethod
    def read(cls, stored: Any) -> Provenance:
        if isinstance(stored, dict) and isinstance(stored.get("settings"), dict):
            return cls(stored["settings"], stored.get("run"))
        return cls()

    def difference(self, earlier: Provenance, ignored: Collection[str] = ()) -> str:
        """How the earlier result's settings differ from these, or ""."""
        return ", ".join(
            f"{name} was {earlier.settings.get(name)}, now {value}"
            for name, value in self.settings.items()
            if name not in ignored and (then := earlier.settings.get(name)) != value
            if (name, value, then) not in _AS_GOOD
        )


@dataclass(frozen=True)
class Content:
    """The content of an item's files, or of the first `most_bytes` of each."""

    files: Sequence[Path]
    most_bytes: int | None = None

    def record(self) -> dict[str, Any]:
        """Call it before the files are decoded, so that a change in between is noticed later."""
        return self._stat() | {"source_sha256": self._digest()}

    def matches(self, record: dict[str, Any]) -> bool:
        """Files are read only if they were touched or copied since. Older records hold the size alone."""
        try:
            now = self._stat()
        except FileNotFoundError:  # sources may be deleted once they are done
            return True
        if record.get("source_bytes") != now["source_bytes"]:
            return False
        if "source_sha256" not in record or record.get("source_stat") == now["source_stat"]:
            return True
        return bool(record["source_sha256"] == self._digest())

    def _stored(self) -> list[Path]:
        return [file for path in self.files for file in stored_files(path)]

    def _stat(self) -> dict[str, Any]:
        stats = [path.stat() for path in self._stored()]
        # Archives and `cp -p` set the time of modification, but nothing sets the time of change.
        signature = ",".join(f"{stat.st_ino}:{stat.st_mtime_ns}:{stat.st_ctime_ns}" for stat in stats)
        return {"source_bytes": sum(stat.st_size for stat in stats), "source_stat": signature}

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for path in self._stored():
            with path.open("rb") as file:
                while (self.most_bytes is None or file.tell() < self.most_bytes) and (block := file.read(BLOCK_BYTES)):
                    digest.update(block)
        return digest.hexdigest()


def short_digest(value: Any) -> str:
    """Stands in the settings for something too long to list there."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
