"""The two ways into labelling: from the command line, and from a review."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from segtui.config.models import TRAINING_WORKLOADS, resolve_model
from segtui.config.presets import Preset
from segtui.config.resolve import options_of, resolve
from segtui.data.formats.label_folder.folder import LabelFolder
from segtui.data.labels.class_tables import from_option
from segtui.errors import InputError
from segtui.inference.weights import check_model, description_of, needs_prompts
from segtui.labelling.items import Collection
from segtui.labelling.session import Session
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import Spec
from segtui.report.destination import expand_home
from segtui.review.index import Review
from segtui.tui.review.view import View
from segtui.tui.screens.dialogs import TextDialog
from segtui.tui.screens.label.screen import LabelScreen
from segtui.workloads.label.options import LabellingOptions, check_apart, check_options

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

PRESET = Preset("label").override({"workload": "label"})


def prepare(preset: Preset, collection: Collection | None = None) -> tuple[Session, LabellingOptions, Spec]:
    """Reads the data, and opens or starts the folder of labels."""
    spec = resolve(preset, preflight=False)
    check_options(options := cast(LabellingOptions, options_of(spec)))
    trained = description_of(options.model or "")
    if collection is None and options.original_labels:
        collection = Collection.of_dataset(options)
    if collection is None:
        assert options.data
        bands = trained.get("preprocessing", {}).get("intensity", {}).get("source_bands")
        collection = Collection.of_images(options.data, bands)
        if options.classes:
            collection = collection.with_classes(from_option(options.classes))
    is_unlabelled = not any(item.original for item in collection.items)
    has_objects = options.task == "objects" or (is_unlabelled and trained.get("task") == "objects")
    return Session(collection, options.output, has_objects), options, spec


async def label_reviewed(app: Dashboard, run: RunFolder, review: Review, name: str, view: View) -> None:
    """Opens the image in view, with the run's own model."""
    spec, entry = run.spec(), next(entry for entry in review.images if entry.name == name)
    if entry.origin is None:
        raise InputError(f"{name} is in no file, so there is nothing to put in a dataset.")
    data = Path(given) if isinstance(given := spec.options.get("data"), str) else None
    places = [Path(path) for path in (*spec.options.get("more_data", ()), *filter(None, [data]))]
    usual = app.labels or next(filter(LabelFolder.at, places), Path.cwd() / "labels")

    def check(typed: str) -> None:
        if not typed.strip():
            raise InputError("Name a folder.")
        check_apart(expand_home(typed.strip()).absolute(), data)

    hint = "A folder for the new and the mended labels. The dataset's own stay as they are."
    if (typed := await TextDialog("Save the labels in", hint, str(usual), check).ask()) is None:
        return
    output, collection = expand_home(typed.strip()).absolute(), Collection.of_review(review)
    values = {f"options.{key}": value for key, value in ({"output": str(output)} | _models_of(run, spec)).items()}
    preset = PRESET.override(values | {"device": spec.device})
    session, options, own = await asyncio.to_thread(prepare, preset, collection)
    item = next(item for item in collection.items if item.origin is entry.origin)
    app.labels = output
    view = replace(view, voxel=view.voxel or entry.volume.worst) if entry.volume else view
    app.push_screen(LabelScreen(session, options, own, (item, view)))


def _models_of(run: RunFolder, spec: Spec) -> dict[str, str]:
    """None for a run whose model has gone, or that scored another program's masks."""
    with contextlib.suppress(InputError):
        model = resolve_model(str(run.path)) if spec.workload in TRAINING_WORKLOADS else spec.options.get("model")
        if model and (not model.startswith("/") or Path(model).exists()):
            if needs_prompts(model):
                return {"sam2": model} if spec.workload == "finetune" else {}
            check_model(model)
            return {"model": model}
    return {}
