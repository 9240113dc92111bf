"""Opens the dataset with the options that the model's training read it with, if it is the dataset that it trained on.

On other data they would hide a mismatch: the `ignore=0` of scribbles would drop the background of whole masks.
"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from segtui.config.describe import as_typed
from segtui.config.labels import LabelOptions
from segtui.data.classes import Class
from segtui.data.dataset import Dataset, open_dataset
from segtui.data.dataset.checks import class_pixels, find_warnings
from segtui.errors import InputError
from segtui.record.files import read_json
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.options import EvaluateOptions

_FOLDERS = ("images", "masks", "val_data", "val_images", "val_masks")


class _Trial:
    """Shows progress, and holds back the warnings of a reading that may be thrown away."""

    def __init__(self, report: Reporter) -> None:
        self.phase, self.step = report.phase, report.step

    def warn(self, key: str, message: str) -> None:
        """They are found again if the reading is kept."""


def open_as_trained(options: EvaluateOptions, report: Reporter) -> tuple[EvaluateOptions, Dataset]:
    checkpoint = Path(options.model or "")
    stored = (read_json(checkpoint / "segtui.json") if checkpoint.is_absolute() else None) or {}
    try:
        known = [Class(one["id"], one["name"], tuple(one["colour"])) for one in stored["classes"]]
    except (KeyError, TypeError):  # another kind of model, or a damaged checkpoint, which loading it will report
        return options, open_dataset(options, report)
    labels = stored.get("labels") or {}
    run = (read_json(checkpoint.parent.parent / "spec.json") or {}).get("options", {})
    in_place = _by_place(options, run, labels)
    if taken := _not_given(options, {"ignore": labels.get("ignore")} if in_place is None else in_place):
        trained = options.model_copy(update=taken | {name: Path(taken[name]) for name in _FOLDERS if name in taken})
        with contextlib.suppress(InputError) if in_place is None else contextlib.nullcontext():
            dataset = open_dataset(trained, _Trial(report), known=known)
            samples = [sample for split in dataset.splits.values() for sample in split]
            present = class_pixels(samples).keys()
            if in_place is None:  # a copy has images that the model trained on, and the very classes that it learnt
                is_same = not {sample.digest for sample in samples}.isdisjoint(stored.get("trained_on", ()))
                is_same &= present == {one.id for one in known}
            else:  # unless its labels have been replaced by another kind
                is_same = len(present) > 1 or "ignore" not in taken
            if is_same:
                report.results(as_trained=" ".join(f"{name}={as_typed(value)}" for name, value in taken.items()))
                for key, message in find_warnings(dataset).items():
                    report.warn(key, message)
                return trained, dataset
    return options, open_dataset(options, report, known=known)


def _by_place(options: EvaluateOptions, run: dict[str, Any], labels: dict[str, Any]) -> dict[str, Any] | None:
    """The run's options that hold here, if this is where its labels lie. None if it is somewhere else."""
    given, trained = options.data or options.images, run.get("data") or run.get("images")
    own_labels = [Path(run[name]) for name in ("masks", "val_masks") if run.get(name)]
    if not given or (options.masks and options.masks not in own_labels):
        return None
    if trained and given == Path(trained):
        return labels | {name: run.get(name) for name in _FOLDERS}
    places = (trained, run.get("val_data"), run.get("val_images"))
    return labels if any(path and given.is_relative_to(path) for path in places) else None


def _not_given(options: EvaluateOptions, trained: dict[str, Any]) -> dict[str, Any]:
    defaults = {name: field.default for name, field in LabelOptions.model_fields.items()}
    if any(getattr(options, name) for name in _FOLDERS if name.startswith("val_")):
        trained = {name: value for name, value in trained.items() if not name.startswith("val_")}
    return {
        name: value
        for name, value in trained.items()
        if options.as_trained and value and name in defaults and getattr(options, name) == defaults[name] != value
    }
