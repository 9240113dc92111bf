"""Which weights `model` names, and what kind they are, found without loading them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

from segtui.errors import InputError, UnavailableError
from segtui.models.kinds import QUERY_MODELS
from segtui.record.storage.files import read_json

ULTRALYTICS_SUFFIXES = (".pt", ".pth")

_MODEL_FILES = ("*.safetensors", "pytorch_model*.bin", "*config.json", "segtui.json")


def find_weights(model: str, weights_dir: Path | None) -> Path | None:
    """The file or folder of `model`, or None for a hub id that the Hugging Face cache is to provide."""
    if Path(model).is_absolute():
        return Path(model)
    if weights_dir is not None:
        cached = weights_dir / f"models--{model.replace('/', '--')}"
        snapshots = [cached / "snapshots" / ref.read_text().strip() for ref in cached.glob("refs/main")]
        for path in (weights_dir / model, weights_dir / Path(model).name, *snapshots):
            if path.exists():
                return path
    if model.lower().endswith(ULTRALYTICS_SUFFIXES):
        raise UnavailableError(
            f"{model} is not in {weights_dir or 'the current folder'}.",
            "A .pt file runs code when it is loaded, so segtui never fetches one: get it from "
            "https://github.com/ultralytics/assets/releases, then give its path.",
        )
    return None


def is_ultralytics(weights: Path) -> bool:
    return weights.is_file() and weights.suffix.lower() in ULTRALYTICS_SUFFIXES


def needs_prompts(model: str) -> bool:
    """Whether it is of SAM's family. A hub id or a .pt file is told by its name."""
    path = Path(model)
    if path.suffix.lower() in ULTRALYTICS_SUFFIXES:
        return bool(re.search(r"(mobile_sam|sam3|sam[\d.]*_[tsblh])$", path.stem))
    name = (read_json(path / "config.json") or {}).get("model_type") if path.is_absolute() else path.name
    return bool(re.match(r"sam(\d|[-_]|$)|edgetam", str(name).lower()))


def takes_conf(model: str) -> bool:
    """Whether it may be a model of objects. That can't be ruled out for one that is not downloaded yet."""
    weights = find_weights(model, None)
    if (weights and is_ultralytics(weights)) or description_of(model).get("task") == "objects":
        return True
    return (weights is None and _cached_config(model) is None) or is_query_model(model)


def is_query_model(model: str) -> bool:
    """Whether it is of Mask2Former's kin. A hub model must have been downloaded."""
    config = weights / "config.json" if (weights := find_weights(model, None)) else _cached_config(model)
    return config is not None and (read_json(config) or {}).get("model_type") in QUERY_MODELS


def _cached_config(hub_id: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(hub_id, "config.json")
    except ValueError:  # it is no hub id, which loading it will say
        return None
    return Path(config) if isinstance(config, str) else None


def check_model(model: str) -> None:
    """Refuses, without loading it, an `AnyModel` that `open_predictor` would refuse."""
    find_weights(model, None)
    if needs_prompts(model):
        raise InputError(
            f"{model} is a SAM model, which has no classes and must be shown each object.",
            "Use `segtui predict` with --set prompts=FILE, or the preset segment to find every object, "
            "or `segtui train` for a model that needs no prompt.",
        )


def description_of(model: str) -> dict[str, Any]:
    """What `train` stored beside these weights. Empty for any other model."""
    return (read_json(Path(model) / "segtui.json") if Path(model).is_absolute() else None) or {}


def tuned_for(weights: Path | None) -> str | None:
    """The kind of prompt that `finetune` tuned this checkpoint for, if it did."""
    facts = read_json(weights / "training.json") if weights else None
    return str(facts["prompt"]) if facts and "prompt" in facts else None


def model_digest(model: str) -> str | None:
    """A digest of the weights and their settings, or a hub id and its revision. None until that is downloaded."""
    if (weights := find_weights(model, None)) is None:
        return f"{model}@{config.parent.name[:12]}" if (config := _cached_config(model)) else None
    files = [weights] if weights.is_file() else [path for kind in _MODEL_FILES for path in weights.glob(kind)]
    digest = hashlib.sha256()
    for path in sorted(files):
        with reading_weights(path) as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


@contextmanager
def reading_weights(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        advice = "Check its permissions. A snapshot in the Hugging Face cache holds links: copy it with `cp -rL`."
        raise InputError(f"The weights {path} cannot be read: {error.strerror}.", advice) from None
