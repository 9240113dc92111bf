"""A copy of a frozen transformer that computes in fewer bits. The exact weights are left as they are, to be saved."""

from __future__ import annotations

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from segtui.internals.torch import int8_product, pack_int8
from segtui.models.precision import DTYPES

_ATTENTION = "segtui_products"
_QUERIES_AT_ONCE = 128  # so that their scores stay in the processor's cache


def lowered(backbone: Any, precision: str) -> Any:
    """To be run under the autocast of `precision`, which would otherwise convert every weight at every call."""
    twin = copy.deepcopy(backbone, {id(one): one for one in backbone.parameters()})
    for parent in list(twin.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, Int8Linear(layer) if precision == "int8" else _halved(layer, precision))
    if precision == "bf16" and backbone.device.type == "cpu" and backbone.config.model_type.startswith("dino"):
        twin.set_attn_implementation(_ATTENTION)
    return twin


def _halved(layer: nn.Linear, precision: str) -> nn.Linear:
    for name, exact in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(exact.to(DTYPES[precision]), requires_grad=False))
    return layer


@functools.cache
def _weight_steps() -> int:
    """Without VNNI, a processor adds two products in 16 bits, which overflows unless the weights have only 7."""
    values, weights = torch.full((1, 64), 255, dtype=torch.uint8), torch.full((16, 64), 127, dtype=torch.int8)
    return 127 if (int8_product(values, pack_int8(weights), torch.ones(16)) == 64 * 127**2).all() else 63


class Int8Linear(nn.Module):
    """Each token is rounded within its own range, as a few tokens of a vision transformer are far larger than most."""

    def __init__(self, exact: nn.Linear) -> None:
        super().__init__()
        self._scales = exact.weight.abs().amax(1).clamp(min=1e-12) / _weight_steps()
        rounded = (exact.weight / self._scales[:, None]).round()
        self._packed, sums = pack_int8(rounded.to(torch.int8)), rounded.sum(1) * self._scales
        self._offsets = torch.stack([sums, torch.zeros_like(sums) if exact.bias is None else exact.bias])

    def forward(self, values: Tensor) -> Tensor:
        tokens = values.flatten(0, -2)
        least = tokens.amin(1, keepdim=True)
        steps = (tokens.amax(1, keepdim=True) - least).clamp_(min=1e-6) / 255
        rounded = torch.addcmul(0.5 - least / steps, tokens, 1 / steps).to(torch.uint8)
        product = int8_product(rounded, self._packed, self._scales).mul_(steps)
        middles = functional.pad(least + 128 * steps, (0, 1), value=1)  # and a one for the bias
        return product.addmm_(middles, self._offsets).unflatten(0, values.shape[:-1])


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float | None = None, **_: Any
) -> tuple[Tensor, None]:
    """On a CPU, torch's fused attention is no quicker in bf16 than in fp32. Plain products are twice as quick."""
    query = (query * (scaling or query.shape[-1] ** -0.5)).contiguous()
    key, value = key.mT.contiguous(), value.contiguous()
    parts = [((part @ key).softmax(-1) @ value).transpose(1, 2) for part in query.split(_QUERIES_AT_ONCE, 2)]
    return torch.cat(parts, 1), None


AttentionInterface.register(_ATTENTION, _attention)
