"""Opens the dataset with the options that the model's training read it with, if it is the dataset that it trained on.

On other data they would hide a mismatch: the `ignore=0` of scribbles would drop the background of whole masks.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from segtui.config.describe import as_typed
from segtui.config.labels import LabelOptions
from segtui.data.classes import Class
from segtui.data.dataset import Dataset, class_pixels, open_dataset, slices_of
from segtui.data.dataset.loading import read_sources, warned_of
from segtui.data.dataset.sources import SOURCES_FILE, list_sources
from segtui.data.formats import patterns
from segtui.errors import InputError
from segtui.inference.predictor import preprocessing_of
from segtui.inference.weights import description_of
from segtui.record.storage.files import read_json
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.options import EvaluateOptions

_FOLDERS = ("images", "masks", "val_data", "val_images", "val_masks")


def open_as_trained(options: EvaluateOptions, report: Reporter) -> tuple[EvaluateOptions, Dataset]:
    """The dataset has the model's scaling, so that a review shows what the model saw."""
    options, dataset = _open(options, report)
    expected = preprocessing_of(options.model or "")
    if expected.familiar and expected.intensity.source_bands == dataset.intensity.source_bands:
        dataset = replace(dataset, intensity=expected.intensity)
    return options, dataset


def _open(options: EvaluateOptions, report: Reporter) -> tuple[EvaluateOptions, Dataset]:
    model = options.model or ""
    stored = description_of(model)
    try:
        known = [Class(one["id"], one["name"], tuple(one["colour"])) for one in stored["classes"]]
    except (KeyError, TypeError):  # another kind of model, or a damaged checkpoint, which loading it will report
        return options, open_dataset(options, report)
    run = (read_json(Path(model).parent.parent / "spec.json") or {}).get("options", {})
    if own := _own_reading(options, Path(model)):
        run, stored = own, stored | {"labels": {name: own.get(name) for name in stored.get("labels") or {}}}
    options = _with_layout(options, run)
    ours, theirs = _places(dict(options)), _places(run).values()
    inside = [any(map(path.is_relative_to, theirs)) for path in ours.values()]
    # Where some folders are the run's and others are not, no one reading is known to fit both.
    is_mixed = any(inside) and not all(inside)
    if is_mixed or not (taken := _not_given(options, _as_read(options, stored, run, any(inside)))):
        return options, open_dataset(options, report, known=known)

    inherited = options.model_copy(update=taken | {name: Path(taken[name]) for name in _FOLDERS if name in taken})
    same_masks = all(inside) and all(ours[name] in theirs for name in ("masks", "val_masks") if name in ours)
    with contextlib.nullcontext() if same_masks else contextlib.suppress(InputError):
        dataset = read_sources(list_sources(inherited), report, known=known)
        samples = slices_of(dataset.cases)
        present = class_pixels(samples).keys()
        if same_masks:  # unless they have since been replaced by another kind
            is_same = len(present) > 1 or "ignore" not in taken
        else:  # it must have the very classes that the model learnt, and a copy some of its images too
            is_copy = not {sample.digest for sample in samples}.isdisjoint(stored.get("trained_on", ()))
            is_same = present == {one.id for one in known} and (all(inside) or is_copy)
        if is_same:
            report.results(as_trained=" ".join(f"{name}={as_typed(value)}" for name, value in taken.items()))
            return inherited, warned_of(dataset, report)
    return options, open_dataset(options, report, known=known)


def _own_reading(options: EvaluateOptions, checkpoint: Path) -> dict[str, Any] | None:
    """Of the datasets that the model's rounds read, the options of the one that holds this data, or else the first."""
    readings = (read_json(checkpoint.parent / SOURCES_FILE) or {}).get("datasets", [])
    ours = _places(dict(options)).values()
    holding = [one for one in readings if any(a.is_relative_to(b) for a in ours for b in _places(one).values())]
    exact = [one for one in holding if one.get("data") == str(options.data)]
    return next(iter(exact or holding or readings), None)


def _places(options: dict[str, Any]) -> dict[str, Path]:
    """The folders that these options name."""
    return {name: Path(options.get("data") or "", options[name]) for name in ("data", *_FOLDERS) if options.get(name)}


def _as_read(options: EvaluateOptions, stored: dict[str, Any], run: dict[str, Any], inside: bool) -> dict[str, Any]:
    """The training's `ignore`; `inside` its data, all its label options; and on the whole of it, its folders too."""
    labels = stored.get("labels") or {}
    if not inside:
        return {"ignore": labels.get("ignore")}
    is_whole = (options.data or options.images) == Path(run.get("data") or run["images"])
    return labels | {name: run.get(name) for name in _FOLDERS if is_whole}


def _with_layout(options: EvaluateOptions, run: dict[str, Any]) -> EvaluateOptions:
    """The patterns of the training run, if no layout is given and they fit this dataset too."""
    layout = {name: Path(run[name]) for name in ("images", "masks") if run.get(name)}
    if not options.as_trained or options.images or options.masks or not options.data or "masks" not in layout:
        return options
    masks = options.data / layout["masks"]
    fits = not any(map(Path.is_absolute, layout.values())) and patterns.is_pattern(masks) and patterns.find(masks)
    return options.model_copy(update=layout) if fits else options


def _not_given(options: EvaluateOptions, trained: dict[str, Any]) -> dict[str, Any]:
    defaults = {name: field.default for name, field in LabelOptions.model_fields.items()}
    if any(getattr(options, name) for name in _FOLDERS if name.startswith("val_")):
        trained = {name: value for name, value in trained.items() if not name.startswith("val_")}
    return {
        name: value
        for name, value in trained.items()
        if options.as_trained and value and name in defaults and getattr(options, name) == defaults[name] != value
    }
