"""Where a run's review lies. Every run's screen asks whether it has one, so this needs only the standard library."""

from __future__ import annotations

from pathlib import Path

FOLDER = "review"


def index_file(artifacts: Path, part: int = 0) -> Path:
    return artifacts / FOLDER / f"index.{part}.json"


def review_stamp(artifacts: Path) -> tuple[int, ...]:
    """Changes whenever the review does, and is empty for a run that has none."""
    stamps: list[int] = []
    try:
        while True:
            stamps.append(index_file(artifacts, len(stamps)).stat().st_mtime_ns)
    except OSError:
        return tuple(stamps)
