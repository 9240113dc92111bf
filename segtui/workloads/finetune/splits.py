"""From options to checked training and held-out images."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from segtui.data.cells import write_cells
from segtui.data.dataset.checks import blurred_warning
from segtui.data.dataset.samples import hold_out
from segtui.data.dataset.survey import CheckedImage, survey_splits
from segtui.data.formats.layouts import list_splits
from segtui.data.formats.reader import Settings
from segtui.data.labels.listing import Listing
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
    if options.data is None and options.images is None:
        job.report.phase("generate images")
        write_cells(
            job.artifacts / "data", options.generate, size=options.generate_size, cells=options.generate_objects
        )
        options = options.model_copy(update={"data": job.artifacts / "data"})
    settings = Settings(options.void, options.background, options.skip_crowds, for_objects=True)
    return list(list_splits(options, settings).values())


def check_and_split(listings: list[Listing], options: FinetuneOptions, report: Reporter) -> Splits:
    report.phase("check data", sum(len(listing.images) for listing in listings), "images")
    surveys = survey_splits(listings, options, lambda count: report.step(advance=count))
    if len(surveys) == 2:
        train, val = surveys[0].images, surveys[1].images
    else:
        train, val = hold_out(surveys[0].images, options.val_fraction, options.seed)
    splits = Splits(train, val, sum(part.empty_masks for part in surveys), sum(part.crowds for part in surveys))
    for key, message in (note for listing in listings for note in listing.notes.items()):
        report.warn(key, message)
    _warn(splits, options, report)
    counts = splits.counts()
    print(f"first image: {train[0].image}, labelled by {train[0].labels.path}")
    print(f"train: {counts['train_objects']} objects in {len(train)} images")
    print(f"held out: {counts['val_objects']} objects in {len(val)} images", flush=True)
    return splits


def _warn(splits: Splits, options: FinetuneOptions, report: Reporter) -> None:
    everything, trained_on = splits.train + splits.val, {image.digest for image in splits.train}
    if splits.empty_masks:
        report.warn("empty-masks", f"Empty masks skipped: {splits.empty_masks}.")
    if splits.crowds:
        report.warn("crowds", f"Annotations skipped as iscrowd: {splits.crowds}. Set skip_crowds=false to use them.")
    if leaked := sum(image.digest in trained_on for image in splits.val):
        report.warn("leak", f"Held-out images that are also trained on: {leaked}. They flatter iou_after.")
    if options.val_fraction and not splits.val:
        report.warn("no-validation", "With one image or volume nothing can be held out, so there is no IoU.")
    if blurred := [image.labels.path for image in everything if image.recovered]:
        report.warn("blurred-masks", blurred_warning(len(blurred), blurred[0].name))
    if framed := [image.labels.path for image in everything if image.framed]:
        report.warn(
            "background",
            f"Masks where one object or void holds most of the border: {len(framed)}, such as {framed[0].name}. "
            "If that is their background, save it as 0. If not, background=black hides this warning.",
        )
    if with_void := sum(image.has_void for image in everything):
        report.warn("void", f"Masks where 255 is read as unlabelled: {with_void}. Set void=false if it is an object.")
