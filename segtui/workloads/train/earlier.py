"""The round of training that a run goes on from: what its checkpoint fixes, and the datasets that it learnt from."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from segtui.config.labels import LabelOptions
from segtui.data.classes import Class
from segtui.data.dataset import Case, Dataset
from segtui.data.dataset.sources import SOURCES_FILE, stored_sources
from segtui.data.dataset.volumes import not_a_volume
from segtui.data.rasters.familiar import Familiar
from segtui.errors import InputError
from segtui.inference.weights import description_of
from segtui.models.preprocessing import Preprocessing
from segtui.record.storage.files import read_json
from segtui.worker.reporter import Reporter
from segtui.workloads.train.options import TrainOptions

_AFRESH = "To train a new model on all the data, leave model out and give every dataset."


@dataclass(frozen=True)
class Earlier:
    """It needs no torch, so data and options that don't suit the model are refused at once."""

    folder: Path
    classes: tuple[Class, ...]
    preprocessing: Preprocessing
    architecture: Mapping[str, Any]
    training: Mapping[str, Any]
    trained_on: frozenset[str]  # digests of slices
    held_out: frozenset[str] | None  # digests of cases. None where an older checkpoint does not say.

    @classmethod
    def at(cls, model: str) -> Earlier | None:
        """None unless `model` is a checkpoint of `train`."""
        if not (Path(model).is_absolute() and Path(model, "segtui.json").exists()):
            return None
        stored = description_of(model)
        try:
            return cls(
                Path(model),
                tuple(
                    Class(int(one["id"]), str(one["name"]), tuple(one["colour"]), tuple(one.get("regions", ())))
                    for one in stored["classes"]
                ),
                Preprocessing.from_json(stored["preprocessing"]),
                dict(stored["architecture"]),
                dict(stored.get("training", {})),
                frozenset(stored.get("trained_on", ())),
                frozenset(stored["held_out"]) if "held_out" in stored else None,
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            advice = "Copy the whole folder again, or upgrade segtui if a newer one wrote it."
            raise InputError(f"The checkpoint {model} is damaged, or of an unknown format.", advice) from None

    def run(self) -> tuple[list[LabelOptions], Mapping[str, Any]]:
        """The datasets of its run that are still there, and how that run learnt. Nothing if it was moved out of it."""
        if record := read_json(self.folder.parent / SOURCES_FILE):
            return stored_sources(record.get("datasets", ())), record
        spec = read_json(self.folder.parent.parent / "spec.json") or {}
        if spec.get("workload") != "train":
            return [], {}
        return stored_sources([spec["options"]]), TrainOptions.stored_defaults | spec["options"]

    def has_learnt(self, case: Case) -> bool:
        return any(one.digest in self.trained_on for one in case.slices)

    def check_options(self, options: TrainOptions) -> None:
        kept, grid = self.preprocessing, self.preprocessing.grid
        scales = grid.scales if grid else () if kept.side else (kept.scale,)
        bands = [band + 1 for band in kept.intensity.bands]
        fixed = max(grid.window) if grid and grid.window else (self.architecture.get("size") or [None])[0]
        sizing = grid.describe() if grid else f"resizes to {kept.side} px" if kept.side else f"has scale {kept.scale:g}"
        clashes = {
            "weights": options.weights == "random" and "has trained weights",
            "scale": options.scale
            and not any(math.isclose(options.scale, one, rel_tol=1e-3) for one in scales)
            and (f"takes {sizing}" if grid else sizing),
            "bands": options.bands not in (None, bands) and f"sees the bands {', '.join(map(str, bands))}",
            "intensity": {options.intensity} not in ({"auto"}, set(kept.intensity.ways))
            and f"has its own scaling ({kept.intensity.describe()})",
            "crop": options.crop
            and (options.crop > kept.tile or fixed not in (None, options.crop))
            and (f"takes crops of {fixed}" if fixed else f"takes tiles of up to {kept.tile} px"),
        }
        for name, clash in clashes.items():
            if clash:
                raise InputError(
                    f"{name} is set, but the model that this run goes on from {clash}, and that can't change.",
                    f"Leave {name} out. {_AFRESH}",
                )

    def adopt(self, dataset: Dataset) -> Dataset:
        """The dataset with the model's scaling. Refuses images that the model can't take."""
        cases, intensity, familiar = [*dataset.train, *dataset.val], self.preprocessing.intensity, self._familiar
        new = [case for case in cases if not (self.has_learnt(case) or case.digest in (self.held_out or ()))]
        self._check_dimensions(cases, new)
        for case in new:
            assert case.look
            bands, known = len(case.look.median), intensity.source_bands
            if bands != known and {bands, known} != {1, 3}:
                message = f"{case.path} has {bands} band{'s' * (bands != 1)}, but the model learnt from {known}."
                raise InputError(message, "Give it images with the same bands, or leave model out.")
            if reason := familiar.why_unlike(case.look, intensity):
                raise InputError(f"{case.path} {reason}.", f"Convert it as the training images were. {_AFRESH}")
        seen = Familiar.of((case.look for case in dataset.train if case.look), intensity)
        return replace(dataset, intensity=intensity, familiar=familiar.joined(seen), intensity_reason="the model's own")

    @property
    def _familiar(self) -> Familiar:
        return self.preprocessing.familiar or Familiar({})

    def _check_dimensions(self, cases: Sequence[Case], new: Sequence[Case]) -> None:
        if self.preprocessing.grid:
            if flat := not_a_volume(cases):
                message = f"The model learnt from volumes, but {flat.path} is a flat image or a series of them."
                raise InputError(message, "Leave that out, or leave model out.")
            return
        volume = next((case for case in new if not_a_volume([case]) is None), None)
        if volume and not any(case.raster.is_stack and self.has_learnt(case) for case in cases):
            message = f"The model learnt from flat images, but {volume.path} is a volume."
            raise InputError(message, "Leave model out, to train a model of volumes.")

    def warn_of_forgetting(self, dataset: Dataset, report: Reporter) -> None:
        if lost := self.trained_on - {one.digest for case in dataset.cases for one in case.slices}:
            report.warn(
                "forgetting",
                f"{len(lost):,} of the {len(self.trained_on):,} images that the model learnt from are not in this "
                "run's data, so it may forget them. Give their dataset too, or set earlier_data=false to do without.",
            )
