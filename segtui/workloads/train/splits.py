"""From a checked dataset to the images to learn from and those to score on."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from segtui.data.dataset import Case, Dataset, Sample, Slice, class_pixels
from segtui.data.dataset.checks import all_alike, why_untrainable
from segtui.data.dataset.volumes import not_a_volume, samples_of
from segtui.data.volume import Grid, Volume
from segtui.errors import InputError
from segtui.training.semantic.object_survey import ObjectSurvey, check_numbers_hold_through
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.train.earlier import Earlier
from segtui.workloads.train.held_out import divide


@dataclass(frozen=True)
class Splits:
    dataset: Dataset
    train: list[Sample]
    val: list[Sample]

    def on(self, grid: Grid | None, report: Reporter) -> Splits:
        """As a model of that grid takes them."""
        train, val = self.cases
        try:
            if grid:  # so that a volume is refused whichever side it was drawn for
                Grid.of([Volume.all_of(case.raster)[0] for case in (*train, *val)])
            new = Splits(self.dataset, samples_of(train, grid), samples_of(val, grid))
        except InputError as error:  # its own advice is for `predict`
            raise InputError(error.message, "Mend its header, or leave it out.") from None
        counts = f"{len(new.train)} {new.noun} to train on, {len(new.val)} held out"
        print(f"{counts}, {len(self.dataset.classes)} classes", flush=True)
        if grid and not grid.spacing:
            message = "The volumes have no usable voxel size, so they are not resampled. New ones must be like them."
            cubes = ", or set model=unet3d if their voxels are cubes" if grid.neighbours else ""
            report.warn("no-spacing", f"{message} Save them with it{cubes}.")
        if grid and not grid.directions and new.train[0].raster.header.is_scan:
            message = "The scans have no usable orientation, so their axes are taken as they are stored."
            report.warn("no-orientation", f"{message} Mend their headers, unless all scans will be stored alike.")
        return new

    def objects(self, task: str) -> ObjectSurvey | None:
        """None if only classes are to be learnt."""
        train, val = self.cases
        examples = {case.has_objects: case.labels[0].path for case in reversed([*train, *val])}
        if task != "classes" and self.dataset.later and len(examples) > 1:
            raise InputError(
                f"Some labels tell objects apart, as in {examples[True]}, and some don't, as in {examples[False]}.",
                "Set task=classes to learn only the classes. If each value of the masks is one object, set "
                "mask_values=objects.",
            )
        survey = None if task == "classes" else ObjectSurvey.of(train, self.dataset.classes)
        if survey and val and val[0].slices[0].read_instances() is None:
            survey = None
        if task == "objects" and not survey:
            raise InputError(
                "task=objects needs labels that tell objects apart, and these give only classes.",
                "If each value of the masks is one object, set mask_values=objects.",
            )
        if not survey and len(class_pixels(train)) < 2:
            raise InputError("The labels have only one class, so only their objects can be learnt.", "Leave task out.")
        if survey and not_a_volume([*train, *val]) is None:
            check_numbers_hold_through(max(train, key=lambda case: sum(one.objects for one in case.counts)))
        return survey

    @property
    def cases(self) -> list[list[Case]]:
        """Those to train on, and those that are held out."""
        return [list(dict.fromkeys(each.case for each in part)) for part in (self.train, self.val)]

    @property
    def noun(self) -> str:
        return "images" if isinstance(self.train[0], Slice) else "volumes"

    @property
    def groups(self) -> int:
        return len({each.case.group for each in (*self.train, *self.val)})

    def digest(self, objects: bool = False) -> str:
        """Changes when an image, its labels or the classes do. Resume files store it, `Intensity`'s repr and all."""
        listed = [
            [(one.digest, one.counts.digest) for each in part for one in each.slices] for part in (self.train, self.val)
        ]
        outlines = [[one.counts.outlines for each in (*self.train, *self.val) for one in each.slices]] * objects
        classes = [each.id for each in self.dataset.classes]
        return hashlib.sha256(repr((listed, classes, self.dataset.intensity, *outlines)).encode()).hexdigest()


def split(dataset: Dataset, val_fraction: float, seed: int, report: Reporter, earlier: Earlier | None = None) -> Splits:
    # One image is enough for whoever asks for no score, or adds to a model.
    if (fault := why_untrainable(dataset)) and ((val_fraction and not earlier) or all_alike(dataset.train)):
        raise fault
    if fault:
        report.warn("untrainable", "")
    parts = divide(dataset, val_fraction, seed, earlier, report)
    train, val = (samples_of(part, None) for part in parts)
    learnt, scored = _class_names(dataset, train), _class_names(dataset, val)
    if all_alike(list({one.case for one in train})):
        raise InputError(
            f"Once {len(val)} of the images are held out, the others have fewer than two classes to tell apart.",
            "Label more images, try another seed, or set val_fraction=0 and do without a score.",
        )
    if len(parts[1]) > len(dataset.val):  # the dataset's own splits were checked as it was opened
        if missing := [name for name in scored if name not in learnt]:
            message = f"Classes that only the held-out images have, so they can't be learnt: {some_names(missing)}."
            report.warn("unlearnt-classes", f"{message} Label more of them, or try another seed.")
        if missing := [name for name in learnt if name not in scored]:
            report.warn("unscored-classes", f"Classes that no held-out image has: {some_names(missing)}.")
    return Splits(dataset, train, val)


def _class_names(dataset: Dataset, samples: list[Sample]) -> list[str]:
    present = class_pixels(samples)
    return [each.name for each in dataset.classes if each.id in present]
