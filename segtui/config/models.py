"""MODEL as people type it: a run, a checkpoint folder, a hub id or a `.pt` file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, TypeAdapter, ValidationError

from segtui.config.options import ModelName
from segtui.errors import InputError
from segtui.record.state.result import load_result
from segtui.record.storage.folder import RunFolder, find_run, newest_run

TRAINING_WORKLOADS = ("train", "finetune")


def resolve_model(name: str) -> str:
    """The name of a run becomes its checkpoint. `name` is a `ModelName`, so a path that exists is absolute already."""
    path = Path(name)
    if path.is_absolute():
        if (path / "spec.json").is_file():
            return _checkpoint(RunFolder(path))
        return str(path.parent) if path.suffix == ".safetensors" else name
    if "/" in name or name.lower().endswith((".pt", ".pth")):
        return name
    if name != "last":
        return _checkpoint(find_run(name))
    # Not simply the last run, which after one `predict last` is that prediction.
    if trained := newest_run(lambda spec: spec.workload in TRAINING_WORKLOADS):
        return _checkpoint(trained)
    raise InputError("No run has trained a model yet.", "Start one with `segtui train DATA`.")


def _checkpoint(run: RunFolder) -> str:
    result = load_result(run)
    if run.spec().is_sweep:
        raise InputError(f"The run {run.id} is a sweep.", f"Name one of its runs, which `segtui show {run.id}` lists.")
    if not isinstance(stored := result["results"].get("checkpoint"), str):
        raise InputError(
            f"The {result['workload']} run {run.id} ({result['status']}) has saved no checkpoint.",
            "Name a train or finetune run that has.",
        )
    # The run's folder may have been moved or copied since it recorded the path.
    for path in (run.artifacts / stored.rpartition("/artifacts/")[2], Path(stored)):
        if path.is_dir():
            return str(path)
    raise InputError(
        f"The checkpoint of the run {run.id} is no longer at {stored}.", "Give the folder that it is in now."
    )


def _validated(name: str) -> str:
    try:
        return resolve_model(name)
    except InputError as error:
        raise ValueError(str(error)) from None


# Resolved when a run is launched, so that a resume finds the same model whatever has been trained since.
AnyModel = Annotated[ModelName, AfterValidator(_validated)]


def parse_model(typed: str) -> str:
    """An `AnyModel` from text that is not an option of a workload."""
    try:
        return TypeAdapter(AnyModel).validate_python(typed)
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
