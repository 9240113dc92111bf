"""From options to checked training and held-out images."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from segtui.data.cells import write_cells
from segtui.data.labels import Listing, refuse
from segtui.data.layouts import Source, find_splits, list_dataset
from segtui.data.survey import CheckedImage, survey
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.finetune.options import FinetuneOptions


@dataclass(frozen=True)
class Splits:
    train: list[CheckedImage]
    val: list[CheckedImage]
    empty_masks: int = 0
    crowds: int = 0

    def counts(self) -> dict[str, int]:
        train, val = (sum(len(image.ids) for image in part) for part in (self.train, self.val))
        return {
            "images": len(self.train) + len(self.val),
            "objects": train + val,
            "train_objects": train,
            "val_objects": val,
            "empty_masks": self.empty_masks,
        }

    def digest(self) -> str:
        """Changes when an image or its labels do: then a saved position and iou_before mean something else."""
        listed = [[(image.digest, image.labels_checksum) for image in part] for part in (self.train, self.val)]
        return hashlib.sha256(repr(listed).encode()).hexdigest()


def list_data(options: FinetuneOptions, job: Job) -> list[Listing]:
    """The training data, then the held-out data if there is any. Quick, because no picture is decoded yet."""
    data = options.data
    if data is None and options.images is None:
        job.report.phase("generate images")
        data = job.artifacts / "data"
        write_cells(data, options.generate, size=options.generate_size, cells=options.generate_objects)
    train, val = find_splits(Source(data, options.images, options.masks))
    if options.val_data or options.val_images:
        val = Source(options.val_data, options.val_images, options.val_masks)
    sources = [train, val] if val else [train]
    listings = [
        list_dataset(*source, void=options.void, background=options.background, skip_crowds=options.skip_crowds)
        for source in sources
    ]
    refuse("The data", [problem for listing in listings for problem in listing.problems])
    return listings


def check_and_split(listings: list[Listing], options: FinetuneOptions, report: Reporter) -> Splits:
    report.phase("check data", sum(len(listing.images) for listing in listings), "images")
    surveys = [survey(listing, lambda count: report.step(advance=count)) for listing in listings]
    if len(surveys) == 2:
        train, val = surveys[0].images, surveys[1].images
    else:
        train, val = hold_out(surveys[0].images, options.val_fraction, options.seed)
    splits = Splits(train, val, sum(part.empty_masks for part in surveys), sum(part.crowds for part in surveys))
    _warn(splits, options, report)
    counts = splits.counts()
    print(f"first image: {train[0].image}, labelled by {train[0].labels.path}")
    print(f"train: {counts['train_objects']} objects in {len(train)} images")
    print(f"held out: {counts['val_objects']} objects in {len(val)} images", flush=True)
    return splits


def hold_out(images: list[CheckedImage], share: float, seed: int) -> tuple[list[CheckedImage], list[CheckedImage]]:
    """Splits by image, never by object, and keeps copies of one file on the same side."""
    distinct = list(dict.fromkeys(image.digest for image in images))
    count = min(max(round(share * len(distinct)), 1), len(distinct) - 1) if share else 0
    held = {distinct[place] for place in np.random.default_rng(seed).permutation(len(distinct))[:count]}
    return [image for image in images if image.digest not in held], [image for image in images if image.digest in held]


def _warn(splits: Splits, options: FinetuneOptions, report: Reporter) -> None:
    everything, trained_on = splits.train + splits.val, {image.digest for image in splits.train}
    if splits.empty_masks:
        report.warn("empty-masks", f"Empty masks skipped: {splits.empty_masks}.")
    if splits.crowds:
        report.warn("crowds", f"Annotations skipped as iscrowd: {splits.crowds}. Set skip_crowds=false to use them.")
    if leaked := sum(image.digest in trained_on for image in splits.val):
        report.warn("leak", f"Held-out images that are also trained on: {leaked}. They flatter iou_after.")
    if options.val_fraction and not splits.val:
        report.warn("no-validation", "With one image nothing can be held out, so there is no IoU.")
    if blurred := [image.labels.path for image in everything if image.recovered]:
        report.warn(
            "blurred-masks",
            f"Masks blurred by JPEG or smooth resizing: {len(blurred)}, such as {blurred[0].name}. Their objects were "
            "recovered by colour, and the smallest may be lost. PNG resized with nearest-neighbour is exact.",
        )
    if framed := [image.labels.path for image in everything if image.framed]:
        report.warn(
            "background",
            f"Masks where one object or void holds most of the border: {len(framed)}, such as {framed[0].name}. "
            "If that is their background, save it as 0. If not, background=black hides this warning.",
        )
    if with_void := sum(image.has_void for image in everything):
        report.warn("void", f"Masks where 255 is read as unlabelled: {with_void}. Set void=false if it is an object.")
