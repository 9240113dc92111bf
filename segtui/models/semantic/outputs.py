"""Gives a trained network other outputs, and keeps what it has learnt of those that stay."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from segtui.models.hub import quiet_transformers
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import Network, build_network
from segtui.models.semantic.objective import Objective


def network_for(model: SemanticModel, objective: Objective) -> Network:
    """The model's network with the outputs of `objective`. New ones follow torch's global seed."""
    network, channels = model.network, model.preprocessing.channels
    assert isinstance(network, Network)
    old, new = _keys(model.objective), _keys(objective)
    if len(old) == len(new):
        # The output layers are known by their change of shape, so there has to be one.
        wider = [*model.objective.outputs, "spare"]
        network = _rebuilt(network, channels, len(old), wider, {row: row for row in range(len(old))})
    rows = {row: old.index(key) for row, key in enumerate(new) if key in old}
    return _rebuilt(network, channels, len(old) + (len(old) == len(new)), objective.outputs, rows)


def _keys(objective: Objective) -> list[int | str]:
    """Classes go by id, as one may have gained a name. The outputs after them go by name."""
    return [*(one.id for one in objective.classes), *objective.outputs[len(objective.classes) :]]


@torch.no_grad()
def _rebuilt(old: Network, channels: int, count: int, outputs: Sequence[str], rows: Mapping[int, int]) -> Network:
    """`rows` gives, for a new output, the one of the `count` old ones that it was."""
    architecture = dict(old.architecture)
    if architecture["kind"] == "transformers":
        labels = {"id2label": dict(enumerate(outputs)), "label2id": {name: row for row, name in enumerate(outputs)}}
        architecture["config"] = architecture["config"] | labels
    with quiet_transformers():
        network = build_network(architecture, channels, len(outputs))
    trained = old.state_dict()
    for name, tensor in network.state_dict().items():
        if (source := trained[name]).shape == tensor.shape:
            tensor.copy_(source)
            continue
        # A transposed convolution has its outputs on the second axis, and a pixel shuffle several rows for each.
        axis = next(axis for axis in range(tensor.ndim) if tensor.shape[axis] != source.shape[axis])
        each = source.shape[axis] // count
        for row, was in rows.items():
            tensor.narrow(axis, row * each, each).copy_(source.narrow(axis, was * each, each))
    return network
