"""Evaluations of one dataset, compared image by image.

Images differ far more than models do. Drawing the same images for both sides takes that difference out, so a steady
gain shows even where the two intervals of a score overlap.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from segtui.errors import InputError
from segtui.metrics.bootstrap import fewest_groups, miou_gain
from segtui.metrics.image_counts import COUNTS_FILE, ImageCounts, as_case_dice, objects_by_case, read_counts
from segtui.metrics.objects import object_gains, object_scores
from segtui.metrics.ratios import Estimate, quality_verdict
from segtui.record.events.names import OBJECT_SCORES, higher_is_better
from segtui.record.schema.documents import ImageChange, ObjectGain, Paired, Result
from segtui.units import some_names

MOST_CHANGES = 10


def pair(runs: Sequence[Result], baseline: Sequence[Result], name: str = "miou") -> Paired:
    """By the score of that name. Raises InputError, with the reason, unless all scored the same images and labels."""
    # By each run's folder as it is now, in case it was moved.
    ours, theirs = (
        [read_counts(Path(run["dir"], "artifacts", COUNTS_FILE)) for run in side] for side in (runs, baseline)
    )
    for other in (*ours, *theirs[1:]):
        _check_alike(other, theirs[0])
    objects = _object_gains(ours, theirs)
    has_volumes = name != "miou" and any(image.case not in ("", image.image) for image in theirs[0])
    if name in OBJECT_SCORES:
        if name not in objects:
            raise InputError("They did not count the same objects, as when only one joins them across slices.")
        gain = Estimate(objects[name]["gain"], objects[name]["low"], objects[name]["high"])
        before, after = (_means([_object_scores(images, name) for images in side]) for side in (theirs, ours))
    else:
        if name == "case_dice":
            ours, theirs = list(map(_case_counts, runs, ours)), list(map(_case_counts, baseline, theirs))
        gain = miou_gain(ours, theirs)
        before, after = (_means([{one.image: one.miou for one in own} for own in side]) for side in (theirs, ours))
    changes = [
        ImageChange(image=image, baseline=before[image], score=after[image], gain=after[image] - before[image])
        for image in before
        if image in after
    ]
    changes.sort(key=lambda change: -abs(change["gain"]))
    sign = 1 if higher_is_better(name) else -1
    gained, lost = ([change for change in changes if change["gain"] * way > 0] for way in (sign, -sign))
    paired: Paired = {
        "gain": gain.value,
        "low": gain.low,
        "high": gain.high,
        "by": "case" if has_volumes else "image",
        "images": len(changes),
        "images_better": len(gained),
        "images_worse": len(lost),
        "gained": gained[:MOST_CHANGES],
        "lost": lost[:MOST_CHANGES],
    }
    if objects:
        paired["objects"] = objects
    return paired


def _object_gains(
    ours: Sequence[Sequence[ImageCounts]], theirs: Sequence[Sequence[ImageCounts]]
) -> dict[str, ObjectGain]:
    """Nothing unless all these evaluations counted the same true objects."""
    true = [{one.image: one.objects.true for one in images if one.objects} for images in (*ours, *theirs)]
    if not true[0] or any(own != true[0] for own in true):
        return {}
    groups = fewest_groups([*ours, *theirs])
    found = [[{one.image: one.objects for one in own if one.objects} for own in side] for side in (ours, theirs)]
    after, before = ([[own[image] for image in true[0]] for own in side] for side in found)
    scores = [object_scores(counts) for counts in before]
    gains = {}
    for name, gain in object_gains(after, before, [groups[image] for image in true[0]]).items():
        start = statistics.fmean(own[name] for own in scores)
        verdict = quality_verdict(gain.low, gain.high, 0, higher_is_better(name))
        gains[name] = ObjectGain(
            baseline=start, score=start + gain.value, gain=gain.value, low=gain.low, high=gain.high, verdict=verdict
        )
    return gains


def _object_scores(images: Sequence[ImageCounts], name: str) -> dict[str, float | None]:
    return {case: object_scores(counts)[name] for case, counts in objects_by_case(images).items()}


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


def _means(runs: Sequence[Mapping[str, float | None]]) -> dict[str, float]:
    """For each image that has a score in every run."""
    scores = {image: [score for own in runs if (score := own.get(image)) is not None] for image in runs[0]}
    return {image: statistics.mean(own) for image, own in scores.items() if len(own) == len(runs)}
