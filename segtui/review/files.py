"""Where a run's review lies. Every run's screen asks whether it has one, so this needs only the standard library."""

from __future__ import annotations

from pathlib import Path

FOLDER = "review"


def index_file(artifacts: Path) -> Path:
    return artifacts / FOLDER / "index.0.json"


def review_stamp(artifacts: Path) -> tuple[int, ...]:
    """Changes whenever the review does, and is empty for a run that has none."""
    try:
        return (index_file(artifacts).stat().st_mtime_ns,)
    except OSError:
        return ()
