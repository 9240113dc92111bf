"""From options to checked training and held-out images."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from segtui.data.cells import write_cells
from segtui.data.dataset import Case, Dataset, hold_out, slices_of
from segtui.data.dataset.checks import find_warnings
from segtui.data.dataset.loading import read_sources
from segtui.data.dataset.sources import Source
from segtui.data.formats.layouts import list_splits
from segtui.data.labels.listing import Listing
from segtui.data.labels.mask_files import MaskFile
from segtui.data.rasters.intensity import fit_intensity
from segtui.errors import InputError
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.options import FinetuneOptions

_CLASS_PROBLEMS = ("too-many-classes", "numbered-objects")  # each value is an object here, so these do no harm


@dataclass(frozen=True)
class Splits:
    train: list[ObjectImage]
    val: list[ObjectImage]
    empty_masks: int = 0

    def counts(self) -> dict[str, int]:
        train, val = (sum(image.count for image in part) for part in (self.train, self.val))
        return {
            "images": len(self.train) + len(self.val),
            "objects": train + val,
            "train_objects": train,
            "val_objects": val,
            "empty_masks": self.empty_masks,
        }

    def digest(self) -> str:
        """Changes when an image or its labels do: then a saved position and iou_before mean something else."""
        listed = [[(one.slice.digest, one.slice.counts.digest) for one in part] for part in (self.train, self.val)]
        return hashlib.sha256(repr(listed).encode()).hexdigest()


def list_data(options: FinetuneOptions, job: Job) -> dict[str, Listing]:
    """The training data, and the held-out data if there is any. Quick, because no picture is decoded yet."""
    if options.data is None and options.images is None:
        job.report.phase("generate images")
        write_cells(
            job.artifacts / "data", options.generate, size=options.generate_size, cells=options.generate_objects
        )
        options = options.model_copy(update={"data": job.artifacts / "data"})
    return {split: listing for split, listing in list_splits(options).items() if split != "test"}


def check_and_split(listings: dict[str, Listing], options: FinetuneOptions, report: Reporter) -> Splits:
    dataset = _read(listings, options, report)
    intensity = dataset.intensity
    if options.intensity == "auto" and set(intensity.ways) != {"dataset"}:
        # SAM2's checkpoint stores no scaling, so it learns from 8-bit files as they are, and deep ones by their own.
        intensity = fit_intensity(intensity.source_bands, [], options.bands)

    def images(cases: Sequence[Case]) -> list[ObjectImage]:
        found = (ObjectImage(one, intensity, not options.skip_crowds) for one in slices_of(cases))
        return [image for image in found if image.count]

    usable = {split: [case for case in cases if images([case])] for split, cases in dataset.splits.items()}
    for split, cases in usable.items():
        if not cases:
            raise _no_objects(listings[split], dataset.splits[split])
    parts = usable.values() if dataset.val else hold_out(usable["train"], options.val_fraction, options.seed)
    train, val = map(images, parts)
    empty = len(slices_of(dataset.cases)) - len(train) - len(val)
    splits = Splits(train, val, empty + sum(listing.empty_annotations for listing in listings.values()))
    _warn(dataset, splits, options, report)
    counts = splits.counts()
    report.results(groups=len({image.slice.case.group for image in train + val}))
    print(f"first image: {train[0].slice.path}, labelled by {train[0].slice.labels.path}")
    print(f"train: {counts['train_objects']} objects in {len(train)} images")
    print(f"held out: {counts['val_objects']} objects in {len(val)} images", flush=True)
    return splits


def _read(listings: dict[str, Listing], options: FinetuneOptions, report: Reporter) -> Dataset:
    """Unless somebody has said what the masks' values mean, each but the background's is one object."""
    explained = options.classes or options.ignore or any(one.table and one.table.ignored for one in listings.values())
    on_white = options.background == "white" and not explained
    for listing in listings.values() if on_white else ():
        listing.images = [
            replace(item, labels=replace(item.labels, on_white=True)) if isinstance(item.labels, MaskFile) else item
            for item in listing.images
        ]
    if not explained:
        options = options.model_copy(update={"mask_values": "objects"})
    dataset = read_sources([Source(options, listings)], report, strict=False, void=options.void and not on_white)
    if options.background == "auto" and not explained:
        _check_background(dataset, report)
    if problems := [problem for key, problem in dataset.mapping.problems.items() if key not in _CLASS_PROBLEMS]:
        raise problems[0]
    return dataset


def _check_background(dataset: Dataset, report: Reporter) -> None:
    slices = slices_of(dataset.cases)
    doubtful = [one.labels.path for one in slices if one.counts.border_class]
    if len(doubtful) > len(slices) / 2:
        raise InputError(
            f"{dataset.listings['train'].source} may have a background other than black: in {len(doubtful)} of "
            f"{len(slices)} masks, such as {doubtful[0]}, one object or void holds most of the border.",
            "Set background=white if it is white; name any other colour or id as background in classes. "
            "Set background=black if the masks are right as they are.",
        )
    if doubtful:
        report.warn(
            "background",
            f"Masks where one object or void holds most of the border: {len(doubtful)}, such as {doubtful[0].name}. "
            "If that is their background, save it as 0. If not, background=black hides this warning.",
        )


def _no_objects(listing: Listing, cases: Sequence[Case]) -> InputError:
    if any(one.counts.crowds for one in slices_of(cases)):
        return InputError(f"Every object in {listing.source} is marked iscrowd.", "Set skip_crowds=false to use them.")
    return InputError(
        f"{listing.source} has no objects: its masks are all empty.",
        "An object is any value but 0 in a mask file, or a polygon or RLE in COCO, where a box is not enough.",
    )


def _warn(dataset: Dataset, splits: Splits, options: FinetuneOptions, report: Reporter) -> None:
    for key, message in find_warnings(dataset).items():
        if key not in ("untrainable", *_CLASS_PROBLEMS):
            report.warn(key, message)
    if splits.empty_masks:
        report.warn("empty-masks", f"Empty masks skipped: {splits.empty_masks}.")
    if options.skip_crowds and (crowds := sum(one.counts.crowds for one in slices_of(dataset.cases))):
        report.warn("crowds", f"Annotations skipped as iscrowd: {crowds}. Set skip_crowds=false to use them.")
    if options.val_fraction and not splits.val:
        report.warn("no-validation", "With one image, volume or group nothing can be held out, so there is no IoU.")
    with_void = sum(image.has_void for image in splits.train + splits.val)
    if with_void and dataset.mapping.numbers_objects and not options.ignore:
        report.warn("void", f"Masks where 255 is read as unlabelled: {with_void}. Set void=false if it is an object.")
