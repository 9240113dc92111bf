"""The gathered scores as a run's results."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from segtui.data.classes import Class
from segtui.metrics.bootstrap import iou_intervals
from segtui.metrics.image_counts import ImageCounts, objects_by_case
from segtui.metrics.objects import object_scores, object_scores_by_class, object_totals
from segtui.metrics.overlap import known
from segtui.metrics.ratios import Estimate
from segtui.metrics.suspects import Dispute, Suspect
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.scores import Scores

MOST_REGIONS = 5
MOST_WEAK = 3
MOST_CLASSES = 300  # in the results' confusion matrix, which every reader of the run loads
_TITLES = {"object_f1": "Object F1", "case_dice": "Mean Dice per case", "miou": "Mean IoU"}
_NO_OBJECTS = dict.fromkeys(("object_f1", "ap", "objects_true", "objects_found"))
_MISTAKES = ("missed", "false", "merged", "split", "wrong_class")
_OF_REGIONS = ("object_f1", "count_error", "mask_ap", "objects_true", "objects_found", "objects_merged")
_BY_CONFIDENCE = "disagreement with the labels, weighted by the model's confidence"
_BY_AREA = "disagreement alone: no confidence is known, so the prediction is as likely to be at fault as the label"


def results_of(
    scores: Scores, suspects: Sequence[Suspect], seen: Collection[str], options: EvaluateOptions, *, with_objects: bool
) -> dict[str, Any]:
    names = {one.id: one.name for one in scores.classes}
    counted, per_class = scores.counted, scores.confusion.per_class()
    results: dict[str, Any] = {}
    if scores.has_volumes:
        mean, by_class = iou_intervals(scores.case_dice(counted))
        results |= _figures("case_dice", mean)
        per_class = [row | _figures("case_dice", by_class.get(row["id"])) for row in per_class]
    mean, by_class = iou_intervals(counted)
    results |= _figures("miou", mean) | {"miou": scores.confusion.miou}
    per_class = [row | _figures("iou", by_class.get(row["id"])) for row in per_class]
    if scores.apart:
        results |= {"miou_unseen": scores.confusion.miou, "miou_all": iou_intervals(scores.images)[0].value}
    results["images"] = len(counted)
    if seen:
        results["images_trained_on"] = sum(image.case in seen for image in scores.images)
    if (volumes := len({image.case for image in counted})) < len(counted):
        results["volumes"] = volumes
    results["groups"] = len({image.group for image in scores.images if image.case not in scores.apart})

    if scores.boundaries:
        boundaries = scores.boundaries_by_class()
        per_class = [row | boundaries[row["id"]] for row in per_class]
        results["distance_unit"] = "mm" if scores.in_3d else "px"
    if objects := [image.objects for image in counted if image.objects]:
        found = object_scores(objects, [image.group for image in counted if image.objects])
        if with_objects:
            rows, results = object_scores_by_class(objects), found | results
            per_class = [row | rows.get(row["id"], _NO_OBJECTS) for row in per_class]
        else:  # apart from the scores of real objects, which would lead
            results["connected_regions"] = {name: found[name] for name in found if name.startswith(_OF_REGIONS)}
    results["per_class"] = per_class
    if len(names) <= MOST_CLASSES:
        results["confusion"] = scores.confusion.to_json()

    listed = scores.images if results.get("case_dice") is None else scores.case_dice(scores.images)
    regions = {one.id: one.name for one in scores.confusion.regions}
    worst = [_worst(one, regions) for one in listed if one.miou is not None]
    if results.get("object_f1") is not None:
        totals = {case: object_totals(own) for case, own in objects_by_case(scores.images).items()}
        worst = [row | _counts(totals[row["image"]]) for row in worst if row["image"] in totals]
    worst = sorted((row for row in worst if row["score"] is not None), key=lambda row: row["score"])
    return results | {
        "worst": worst[: options.listed],
        "suspects": [_suspect(suspect, names) for suspect in suspects[: options.listed]],
        "suspects_by": _BY_CONFIDENCE if scores.has_confidence else _BY_AREA,
    }


def _figures(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    estimate = estimate or Estimate(math.nan)
    return {name: known(estimate.value), f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def verdict(results: Mapping[str, Any]) -> str:
    """The results in a few sentences."""
    main = next(name for name in _TITLES if results.get(name) is not None)
    title, key = _TITLES[main], "iou" if main == "miou" else main
    low, high = results[f"{main}_low"], results[f"{main}_high"]
    interval = "too few to give an interval" if low is None else f"95% interval {low:.3f} to {high:.3f}"
    count, noun = (results["volumes"], "volume") if "volumes" in results else (results["images"], "image")
    if results["groups"] < count:
        interval += ", for this one group alone" if results["groups"] == 1 else f", over {results['groups']:,} groups"
    which = ""
    if "images_trained_on" in results:
        which = " that the model did not train on" if "miou_unseen" in results else " that the model trained on"
    text = f"{title} {results[main]:.3f} on {count:,} {noun}{'s' * (count > 1)}{which} ({interval})."
    if main == "object_f1":
        text += f" {_objects_in_words(results)}"
    elif (regions := results.get("connected_regions")) and regions["object_f1"] is not None:
        text += (
            f" The predictions do not tell objects apart: their connected regions count {regions['objects_found']:,} "
            f"for {regions['objects_true']:,}, with object F1 {regions['object_f1']:.3f} and count error "
            f"{regions['count_error']:.1%}."
        )
    scored = sorted((row for row in results["per_class"] if row[key] is not None), key=lambda row: row[key])
    weak = [f"{row['name']} {row[key]:.2f}" for row in scored[:MOST_WEAK] if row[key] < results[main]]
    return f"{text} Weakest: {', '.join(weak)}." if weak else text


def _objects_in_words(results: Mapping[str, Any]) -> str:
    def figure(name: str, style: str) -> str:
        value, low, high = (results[name + end] for end in ("", "_low", "_high"))
        return f"{value:{style}}" + ("" if low is None else f" ({low:{style}} to {high:{style}})")

    precision = "" if results["mask_ap"] is None else f", mask AP {figure('mask_ap', '.3f')}"
    counts = {name.replace("wrong_class", "of the wrong class"): results[f"objects_{name}"] for name in _MISTAKES}
    mistakes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    found = f"Found {results['objects_found']:,} for {results['objects_true']:,} labelled"
    return f"Count error {figure('count_error', '.1%')}{precision}. {found}{': ' * bool(mistakes)}{mistakes}."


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


def _counts(totals: Mapping[str, Any]) -> dict[str, Any]:
    return {"score": totals["object_f1"]} | {name: totals[name] for name in ("true", "found", *_MISTAKES[:-1])}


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
