"""The floating-point type in which a model runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from segtui.errors import UnavailableError
from segtui.internals.torch import cpu_computes_in, cpu_has_int8

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def is_native(precision: str, device: torch.device) -> bool:
    """Whether the device computes in this type. Elsewhere torch emulates it, which is slower than fp32."""
    if device.type == "cpu" and precision != "fp32":
        return cpu_computes_in(DTYPES[precision])
    if device.type == "cuda" and precision == "bf16":
        return bool(torch.version.hip or torch.cuda.get_device_capability(device) >= (8, 0))
    return True


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolves "auto": bf16 on CUDA devices that have it, otherwise fp32."""
    if precision == "auto":
        return "bf16" if device.type == "cuda" and is_native("bf16", device) else "fp32"
    if device.type == "cuda" and not is_native(precision, device):
        raise UnavailableError(f"{torch.cuda.get_device_name(device)} has no bf16.", "Set precision to fp16 or fp32.")
    return precision


def training_precision(precision: str, device: torch.device) -> str:
    """The same for our own networks as they learn, which gain from bf16 on a CPU too."""
    if precision == "auto" and device.type == "cpu" and _cpu_has_quick_bf16():
        return "bf16"
    return choose_precision(precision, device)


def _cpu_has_quick_bf16() -> bool:
    """torch's kernels for bf16 gain only with AVX-512."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and cpu_computes_in(torch.bfloat16)


def encoder_precision(precision: str, device: torch.device) -> str:
    """The same for a frozen encoder. On a CPU, "auto" is bf16 or else int8, if it has them."""
    if precision == "auto" and device.type == "cpu":
        return "bf16" if _cpu_has_quick_bf16() else "int8" if cpu_has_int8() else "fp32"
    return choose_precision(precision, device)


def autocast(precision: str, device: torch.device) -> torch.autocast:
    enabled = precision not in ("fp32", "int8")
    return torch.autocast(device.type, DTYPES[precision] if enabled else None, enabled=enabled)


@contextlib.contextmanager
def without_tf32(precision: str) -> Iterator[None]:
    """In fp32, cuDNN would otherwise convolve with 10 bits of the 23."""
    if precision != "fp32":
        yield
        return
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
