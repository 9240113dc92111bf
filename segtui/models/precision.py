"""The floating-point type in which a model trains."""

from __future__ import annotations

import torch

from segtui.errors import UnavailableError

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolves "auto": bf16 on CUDA devices that have it, otherwise fp32."""
    has_bf16 = device.type == "cuda" and (torch.version.hip or torch.cuda.get_device_capability(device) >= (8, 0))
    if precision == "auto":
        return "bf16" if has_bf16 else "fp32"
    if precision == "bf16" and device.type == "cuda" and not has_bf16:
        raise UnavailableError(f"{torch.cuda.get_device_name(device)} has no bf16.", "Set precision to fp16 or fp32.")
    return precision


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, _DTYPES.get(precision), enabled=precision != "fp32")
