"""A trained model as a folder: its weights as safetensors, the rest as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.initialization import no_init_weights

import segtui
from segtui.data.classes import Class
from segtui.errors import InputError, first_line
from segtui.internals.transformers import published_weights
from segtui.models.hub import quiet_transformers
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import build_network
from segtui.models.semantic.objective import ClassObjective
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.record.storage.files import read_json

FORMAT = 2  # 1 has no volumes, no scaling case by case, no regions and no objects
DESCRIPTION, WEIGHTS = "segtui.json", "model.safetensors"


Weights = dict[str, Tensor]


def _renamed(network: nn.Module, weights: Weights, rename: Callable[[Any, Weights], Weights]) -> Weights:
    """`weights`, with those of the transformers model inside the network passed through `rename`."""
    for name, module in network.named_modules():
        if isinstance(module, PreTrainedModel):
            prefix = f"{name}."
            inner = {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
            ours = {key: tensor for key, tensor in weights.items() if not key.startswith(prefix)}
            return ours | {prefix + key: tensor for key, tensor in rename(module, inner).items()}
    return weights


def _as_installed(model: Any, published: Weights) -> Weights:
    """The weights under the names that this version of transformers has for them."""
    if published.keys() == model.state_dict().keys():
        return published
    loaded, found = type(model).from_pretrained(
        None, config=model.config, state_dict=published, output_loading_info=True
    )
    if found["missing_keys"]:
        raise ValueError(f"it has no {min(found['missing_keys'])}")
    return loaded.state_dict()


def save_checkpoint(model: SemanticModel, folder: Path, facts: Mapping[str, Any]) -> None:
    """`facts` say how it was trained. Loading needs none of them."""
    folder.mkdir(parents=True)
    published = _renamed(model.network, model.network.state_dict(), lambda inner, _: published_weights(inner))
    # Copies, because safetensors takes neither channels-last nor tied weights.
    weights = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, tensor in published.items()
    }
    safetensors.torch.save_file(weights, folder / WEIGHTS)
    description = {
        "format": FORMAT,
        "segtui": segtui.__version__,
        "task": model.objective.task,
        "classes": [asdict(each) for each in model.objective.classes],
        "preprocessing": model.preprocessing.to_json(),
        "precision": "fp32" if model.precision == "fp32" else "auto",
        **facts,
        **model.objective.to_json(),
        "architecture": model.network.architecture,
        "trained_on": sorted(model.trained_on),
        "held_out": sorted(model.held_out),
    }
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1) + "\n", encoding="utf-8")


def load_checkpoint(folder: Path, device: torch.device | str = "cpu") -> SemanticModel:
    stored = read_json(folder / DESCRIPTION) or {}
    if isinstance(version := stored.get("format"), int) and version > FORMAT:
        message = f"{folder} is a checkpoint of format {version}, and this segtui reads up to format {FORMAT}."
        raise InputError(message, "Upgrade segtui to open it.")
    advice = f"Copy the whole folder again: it needs both {DESCRIPTION} and {WEIGHTS}."
    if not stored:
        raise InputError(f"{folder / DESCRIPTION} is missing or damaged.", advice)
    try:
        classes = tuple(
            Class(int(each["id"]), str(each["name"]), tuple(each["colour"]), tuple(each.get("regions", ())))
            for each in stored["classes"]
        )
        preprocessing, of_objects = Preprocessing.from_json(stored["preprocessing"]), stored.get("task") == "objects"
        objective = ObjectObjective.from_json(classes, stored["objects"]) if of_objects else ClassObjective(classes)
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            with no_init_weights():
                network = build_network(stored["architecture"], preprocessing.channels, len(objective.outputs))
            network.load_state_dict(_renamed(network, safetensors.torch.load_file(folder / WEIGHTS), _as_installed))
    except MemoryError:
        raise
    except Exception as error:  # JSON fields, safetensors and shapes each raise their own
        raise InputError(f"The checkpoint {folder} is damaged: {first_line(error)}", advice) from None
    network.to(device, memory_format=network.layout).eval()
    trained_on, held_out = (frozenset(stored.get(key, ())) for key in ("trained_on", "held_out"))
    precision = "fp32" if stored.get("precision") == "fp32" else "auto"
    return SemanticModel(preprocessing, network, objective, trained_on, held_out, precision)
