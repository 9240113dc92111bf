"""Evaluations of one dataset, compared image by image.

Images differ far more than models do. Drawing the same images for both sides takes that difference out, so a steady
gain shows even where the two intervals of the mean IoU overlap.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from segtui.errors import InputError
from segtui.metrics.bootstrap import miou_gain
from segtui.metrics.image_counts import COUNTS_FILE, ImageCounts, as_case_dice, read_counts
from segtui.record.schema.documents import ImageChange, Paired, Result
from segtui.units import some_names

MOST_CHANGES = 10


def pair(runs: Sequence[Result], baseline: Sequence[Result], by_case: bool = False) -> Paired:
    """Raises InputError, with the reason, unless all these runs scored the same images against the same labels."""
    # By each run's folder as it is now, in case it was moved.
    ours, theirs = (
        [read_counts(Path(run["dir"], "artifacts", COUNTS_FILE)) for run in side] for side in (runs, baseline)
    )
    for other in (*ours, *theirs[1:]):
        _check_alike(other, theirs[0])
    if by_case:
        ours, theirs = list(map(_case_counts, runs, ours)), list(map(_case_counts, baseline, theirs))
    before, after = _image_scores(theirs), _image_scores(ours)
    changes = [
        ImageChange(image=name, baseline=before[name], score=after[name], gain=after[name] - before[name])
        for name in before
        if name in after
    ]
    gained = sorted((change for change in changes if change["gain"] > 0), key=lambda change: -change["gain"])
    lost = sorted((change for change in changes if change["gain"] < 0), key=lambda change: change["gain"])
    gain = miou_gain(ours, theirs)
    return {
        "gain": gain.value,
        "low": gain.low,
        "high": gain.high,
        "images": len(changes),
        "images_better": len(gained),
        "images_worse": len(lost),
        "gained": gained[:MOST_CHANGES],
        "lost": lost[:MOST_CHANGES],
    }


def _case_counts(run: Result, images: Sequence[ImageCounts]) -> list[ImageCounts]:
    return as_case_dice(images, {row["id"] for row in run["results"]["per_class"] if row.get("case_dice") is not None})


def _check_alike(ours: Sequence[ImageCounts], theirs: Sequence[ImageCounts]) -> None:
    # The labelled pixels differ where one run scored regions and the other their parts.
    own, other = (
        {one.image: (one.labels, {row[0]: row[2] for row in one.counts if row[2]}) for one in side}
        for side in (ours, theirs)
    )
    if apart := own.keys() ^ other.keys():
        raise InputError(f"They scored different images: only one of them has {some_names(sorted(apart))}.")
    if changed := [name for name in own if own[name] != other[name]]:
        raise InputError(f"They had different photos, labels, regions or ignored values for {some_names(changed)}.")


def _image_scores(runs: Sequence[Sequence[ImageCounts]]) -> dict[str, float]:
    scores = [{image.image: score for image in images if (score := image.miou) is not None} for images in runs]
    return {
        name: statistics.mean(own[name] for own in scores) for name in scores[0] if all(name in own for own in scores)
    }
