"""The two ways into labelling: from the command line, and from a review."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from segtui.config.labels import LabelOptions
from segtui.config.models import TRAINING_WORKLOADS, resolve_model
from segtui.config.presets import Preset
from segtui.config.resolve import options_of, resolve
from segtui.data.dataset.sources import SOURCES_FILE, place_of, stored_sources
from segtui.data.formats.label_folder.folder import LabelFolder
from segtui.data.labels.class_tables import from_option
from segtui.errors import InputError
from segtui.inference.weights import check_model, description_of, needs_prompts
from segtui.labelling.items import Collection
from segtui.labelling.session import Session
from segtui.record.state.reader import read_run
from segtui.record.storage.files import read_json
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


def prepare(
    preset: Preset, review: Review | None = None, as_read: Sequence[LabelOptions] = ()
) -> tuple[Session, LabellingOptions, Spec]:
    """Reads the data, and opens or starts the folder of labels."""
    spec = resolve(preset, preflight=False)
    check_options(options := cast(LabellingOptions, options_of(spec)))
    trained = description_of(options.model or "")
    has_data = options.original_labels and (options.data or options.images)
    collection = Collection.of_dataset(options, as_read) if has_data else None
    if review:
        collection = (collection or Collection.of_review(review)).ranked_by(review)
    elif collection is None:
        assert options.data
        bands = trained.get("preprocessing", {}).get("intensity", {}).get("source_bands")
        collection = Collection.of_images(options.data, bands)
        if options.classes:
            collection = collection.with_classes(from_option(options.classes))
    is_unlabelled = not any(item.original for item in collection.items)
    has_objects = options.task == "objects" or (
        options.task == "auto" and is_unlabelled and trained.get("task") == "objects"
    )
    return Session(collection, options.output, has_objects), options, spec


async def label_reviewed(app: Dashboard, run: RunFolder, review: Review, name: str, view: View) -> None:
    """Opens the image in view, with the run's own model."""
    spec, entry = run.spec(), next(entry for entry in review.images if entry.name == name)
    if entry.origin is None:
        raise InputError(f"{name} is in no file, so there is nothing to put in a dataset.")
    sources = await asyncio.to_thread(_sources_of, run, spec)
    data = Path(given) if isinstance(given := spec.options.get("data"), str) else None
    places = [path for one in sources for path in (one.data, *one.more_data) if path]
    usual = app.labels or next(filter(LabelFolder.at, reversed(places)), Path.cwd() / "labels")

    def check(typed: str) -> None:
        if not typed.strip():
            raise InputError("Name a folder.")
        check_apart(expand_home(typed.strip()).absolute(), data)

    hint = "A folder for the new and the mended labels. The dataset's own stay as they are."
    if (typed := await TextDialog("Save the labels in", hint, str(usual), check).ask()) is None:
        return
    output, given = expand_home(typed.strip()).absolute(), _models_of(run, spec)
    if sources:
        app.tell("Reading the dataset…")
        later = [*sources[0].more_data, *map(place_of, sources[1:])]
        given |= sources[0].model_dump(mode="json", exclude_defaults=True) | {"more_data": list(map(str, later))}
    values = {f"options.{key}": value for key, value in (given | {"output": str(output)}).items()}
    preset = PRESET.override(values | {"device": spec.device})
    session, options, own = await asyncio.to_thread(prepare, preset, review, sources)
    app.clear_notifications()
    items = {(item.origin.path, item.origin.frame): item for item in session.collection.items}
    if (item := items.get((entry.origin.path, entry.origin.frame))) is None:
        raise InputError(f"{entry.origin.path} is no longer in the dataset.")
    app.labels = output
    view = replace(view, voxel=view.voxel or entry.volume.worst) if entry.volume else view
    app.push_screen(LabelScreen(session, options, own, (item, view)))


def _sources_of(run: RunFolder, spec: Spec) -> list[LabelOptions]:
    """The review shows only what was scored, so labels start from the datasets themselves."""
    if not (spec.workload in (*TRAINING_WORKLOADS, "evaluate") and (spec.options["data"] or spec.options["images"])):
        return []
    record = read_json(run.artifacts / SOURCES_FILE)
    if not record and read_run(run).results.get("as_trained"):
        raise InputError("This run has not recorded how it read its dataset.", "Run evaluate again.")
    if not (sources := stored_sources(record["datasets"] if record else [spec.options])):
        raise InputError("The run's dataset has been moved or deleted.", "Open it with `segtui label DATA -o LABELS`.")
    return sources


def _models_of(run: RunFolder, spec: Spec) -> dict[str, Any]:
    """None for a run whose model has gone, or that scored another program's masks."""
    with contextlib.suppress(InputError):
        model = resolve_model(str(run.path)) if spec.workload in TRAINING_WORKLOADS else spec.options.get("model")
        if model and (not model.startswith("/") or Path(model).exists()):
            if needs_prompts(model):
                return {"sam2": model} if spec.workload == "finetune" else {}
            check_model(model)
            return {"model": model}
    return {}
