"""Keeps a tracked video's scored frames for the review screen."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE, Class, default_colour
from segtui.data.video import frame_files
from segtui.review.index import Origin
from segtui.review.writer import Photo, ReviewWriter
from segtui.tracking.clip import Clip, TrueMasks
from segtui.tracking.overlaps import Overlaps
from segtui.tracking.score import Score
from segtui.worker.job import Job


def write_review(job: Job, clip: Clip, truth: TrueMasks, score: Score, masks: Path) -> None:
    """From the saved masks, as which track is which object may be known only once the video has ended."""
    true_ids, found_ids, scored = score.numbering()
    names = {0: "background"} | {number: f"object {number}" for number in scored}
    names |= {number: f"unpaired track {own}" for own, number in found_ids.items() if number not in scored}
    classes = [Class(number, name, default_colour(number)) for number, name in names.items()]
    files = frame_files(clip.path) if not clip.circles and clip.path.is_dir() else []

    def photo(index: int) -> Photo:
        if clip.circles:
            return partial(clip.circles.frame, index)
        return Origin.of_file(files[index]) if files else Origin.of_file(clip.path, frame=index)

    job.report.phase("review", total=len(score.frames), unit="frames")
    with ReviewWriter(job.artifacts, classes, score_name="IoU", noun="object") as review:
        for index in score.frames:
            name, labelled, frame = clip.name(index), truth(index), Overlaps()
            assert labelled is not None
            with Image.open(masks / f"{name}.png") as saved:
                true, found = _renumbered(labelled, true_ids), _renumbered(np.asarray(saved), found_ids)
            frame.add(true, found)
            ious = [frame.iou(number, number) for number in scored if frame.true[number] or frame.found[number]]
            review.add(name, photo(index), true, found, statistics.fmean(ious) if ious else None)
            job.report.step()


def _renumbered(ids: np.ndarray, numbers: Mapping[int, int]) -> np.ndarray:
    """Any other object becomes background. Void is -1, so it takes the table's last entry."""
    table = np.zeros(max(int(ids.max()), *numbers, 0) + 2, np.int32)
    table[list(numbers)], table[-1] = list(numbers.values()), IGNORE
    return table[ids]
