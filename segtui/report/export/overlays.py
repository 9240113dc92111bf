"""A run's mask previews, made small enough to travel inside a page."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from segtui.record.state.run import RunState
from segtui.report.export.subject import Subject
from segtui.report.picture.insets import data_address

MOST_OVERLAYS = 12
LONGEST_SIDE = 900


@dataclass(frozen=True)
class Overlay:
    source: str  # a data: address
    caption: str
    label: str


def _encoded(path: Path) -> str | None:
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            # Without full chroma, the edges of masks would bleed.
            return data_address(image.convert("RGB"), "JPEG", quality=85, subsampling=0)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def _spread(state: RunState, count: int) -> list[tuple[Path, str]]:
    """Evenly over the run, with the latest. A report gets passed on, so it takes no file from outside the run."""
    root = state.folder.path.resolve()
    kept = [(path, caption) for path, caption in state.previews if path.is_file() and root in path.resolve().parents]
    if count == 1:
        return kept[-1:]
    if len(kept) > count:
        kept = [kept[round(index * (len(kept) - 1) / (count - 1))] for index in range(count)]
    # Captions such as `a.jpg: before` and `a.jpg: after` belong side by side.
    pictures = [caption.partition(":")[0] for _, caption in kept]
    return sorted(kept, key=lambda preview: pictures.index(preview[1].partition(":")[0]))


def overlays_of(subject: Subject) -> list[Overlay]:
    """Several of one run; of a comparison, the latest of each variant."""
    found = []
    for members in subject.variants[:MOST_OVERLAYS]:
        for member in members:
            if previews := member.state and _spread(member.state, 1 if subject.comparison else MOST_OVERLAYS):
                found += [
                    Overlay(data, caption, member.label) for path, caption in previews if (data := _encoded(path))
                ]
                break
    return found
