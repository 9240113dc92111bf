"""The gathered scores as a run's results."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from segtui.data.classes import Class
from segtui.metrics.bootstrap import iou_intervals
from segtui.metrics.image_counts import ImageCounts
from segtui.metrics.ratios import Estimate
from segtui.metrics.suspects import Dispute, Suspect
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.scores import Scores

MOST_REGIONS = 5
MOST_WEAK = 3
MOST_CLASSES = 300  # in the results' confusion matrix, which every reader of the run loads
_BY_CONFIDENCE = "disagreement with the labels, weighted by the model's confidence"
_BY_AREA = "disagreement alone: no confidence is known, so the prediction is as likely to be at fault as the label"


def results_of(
    scores: Scores, suspects: Sequence[Suspect], seen: Collection[str], options: EvaluateOptions, *, with_objects: bool
) -> dict[str, Any]:
    names = {one.id: one.name for one in scores.classes}
    mean, by_class = iou_intervals(counted := scores.counted)
    results: dict[str, Any] = {"miou": scores.confusion.miou, "miou_low": mean.low, "miou_high": mean.high}
    if scores.apart:
        results |= {"miou_unseen": scores.confusion.miou, "miou_all": iou_intervals(scores.images)[0].value}
    results["images"] = len(counted)
    if seen:
        results["images_trained_on"] = sum(image.case in seen for image in scores.images)
    if (volumes := len({image.case for image in counted})) < len(counted):
        results["volumes"] = volumes
    results["groups"] = len({image.group for image in scores.images if image.case not in scores.apart})

    per_class = scores.confusion.per_class()
    for row in per_class:
        interval = by_class.get(row["id"], Estimate(0))
        row |= {"iou_low": interval.low, "iou_high": interval.high}
    if scores.boundaries:
        boundaries = scores.boundaries_by_class()
        per_class = [row | boundaries[row["id"]] for row in per_class]
        results["distance_unit"] = "mm" if scores.in_3d else "px"
    if scores.has_instances and with_objects:
        found = scores.objects.average_precision(options.max_objects)
        per_class = [row | {"ap": found.by_class.get(row["id"])} for row in per_class]
        results |= {"mask_ap": found.ap, "mask_ap50": found.ap50, "mask_ap75": found.ap75}
    results["per_class"] = per_class
    if len(names) <= MOST_CLASSES:
        results["confusion"] = scores.confusion.to_json()

    worst = sorted((image for image in scores.images if image.counts), key=lambda image: image.miou or 0)
    return results | {
        "worst": [_worst(image, names) for image in worst[: options.listed]],
        "suspects": [_suspect(suspect, names) for suspect in suspects[: options.listed]],
        "suspects_by": _BY_CONFIDENCE if scores.has_confidence else _BY_AREA,
    }


def verdict(results: Mapping[str, Any]) -> str:
    """The results in two sentences."""
    low, high = results["miou_low"], results["miou_high"]
    interval = "too few to give an interval" if low is None else f"95% interval {low:.3f} to {high:.3f}"
    count, noun = (results["volumes"], "volume") if "volumes" in results else (results["images"], "image")
    if results["groups"] < count:
        interval += ", for this one group alone" if results["groups"] == 1 else f", over {results['groups']:,} groups"
    which = ""
    if "images_trained_on" in results:
        which = " that the model did not train on" if "miou_unseen" in results else " that the model trained on"
    text = f"Mean IoU {results['miou']:.3f} on {count:,} {noun}{'s' * (count > 1)}{which} ({interval})."
    scored = sorted((row for row in results["per_class"] if row["iou"] is not None), key=lambda row: row["iou"])
    weak = [f"{row['name']} {row['iou']:.2f}" for row in scored[:MOST_WEAK] if row["iou"] < results["miou"]]
    return f"{text} Weakest: {', '.join(weak)}." if weak else text


def describe_suspect(suspect: Suspect, classes: Sequence[Class]) -> tuple[str, tuple[int, int, int, int]]:
    """A note for the review screen, and its top, left, height and width."""
    names, dispute = {one.id: one.name for one in classes}, suspect.disputes[0]
    left, top, right, bottom = dispute.box
    sure = "" if dispute.confidence is None else f" ({min(dispute.confidence, 0.99):.0%} sure)"
    text = f"Suspect: labelled {names[dispute.labelled]}, but predicted {names[dispute.predicted]}{sure}"
    return text, (top, left, bottom - top, right - left)


def _worst(image: ImageCounts, names: Mapping[int, str]) -> dict[str, Any]:
    right, labelled, predicted = np.array(image.counts).T[1:]
    most_wrong = image.counts[int(np.argmax(labelled + predicted - 2 * right))][0]
    return {"image": image.image, "score": image.miou, "most_wrong": None if image.miou == 1 else names[most_wrong]}


def _suspect(suspect: Suspect, names: Mapping[int, str]) -> dict[str, Any]:
    regions = [_region(dispute, names) for dispute in suspect.disputes[:MOST_REGIONS]]
    first = {key: value for key, value in regions[0].items() if key != "box"}
    return {"image": suspect.image, "score": suspect.score, **first, "regions": regions}


def _region(dispute: Dispute, names: Mapping[int, str]) -> dict[str, Any]:
    left, top, right, bottom = dispute.box
    return {
        "labelled": names[dispute.labelled],
        "predicted": names[dispute.predicted],
        "pixels": dispute.pixels,
        "confidence": dispute.confidence,
        "box": [left, top, right - left, bottom - top],
    }
