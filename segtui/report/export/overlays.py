"""A run's mask previews, made small enough to travel inside a page."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from segtui.record.state.run import RunState
from segtui.report.export.subject import Subject
from segtui.report.job_pictures import opened_picture
from segtui.report.picture.insets import data_address

MOST_OVERLAYS = 12
LONGEST_SIDE = 900


def _encoded(path: Path) -> str | None:
    try:
        with opened_picture(path) as image:
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            # Without full chroma, the edges of masks would bleed.
            return data_address(image.convert("RGB"), "JPEG", quality=85, subsampling=0)
    except OSError:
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


def overlays_of(subject: Subject) -> Iterator[tuple[str, str, str]]:
    """The data: address, caption and variant of several previews of one run, or of the latest of each variant."""
    for members in subject.variants[:MOST_OVERLAYS]:
        for member in members:
            if previews := member.state and _spread(member.state, 1 if subject.comparison else MOST_OVERLAYS):
                yield from ((data, caption, member.label) for path, caption in previews if (data := _encoded(path)))
                break
