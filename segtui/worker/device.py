"""Choosing the torch device. A device that was asked for by name is never swapped for another."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from segtui.errors import UnavailableError
from segtui.system import machine
from segtui.system.free_gpu import best_first, take
from segtui.system.torch_build import remedy
from segtui.units import format_bytes

CHOICE_VARIABLE = "SEGTUI_CHOSEN_GPU"  # so that processes which the worker starts use the same one

_claims = contextlib.ExitStack()
atexit.register(_claims.close)


def _has_kernels(index: int) -> bool:
    """Machine code runs on later GPUs of the same major version, and PTX on any later GPU."""
    major, minor = torch.cuda.get_device_capability(index)
    built = [found.groups() for name in torch.cuda.get_arch_list() if (found := re.match(r"(sm|compute)_(\d+)", name))]
    return not built or any(  # ROCm names its GPUs otherwise
        int(number) <= 10 * major + minor and (kind == "compute" or int(number) // 10 == major)
        for kind, number in built
    )


def _usable_gpus() -> list[int]:
    return list(filter(_has_kernels, range(torch.cuda.device_count())))


def _no_kernels(index: int) -> str:
    return f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_properties(index).name}"


def _remedy() -> str:
    """Empty unless NVML sees a GPU that is not hidden from us."""
    gpus = machine.nvml().visible(os.environ)
    return remedy(machine.nvml(), gpus, torch.version.cuda) if gpus else ""


def why_unavailable(kind: str) -> str | None:
    """Why torch can't use `cuda` or `mps` here, or None if it can."""
    if kind == "mps":
        if torch.backends.mps.is_available():
            return None
        if sys.platform != "darwin":
            return "MPS exists only on Macs"
        built = torch.backends.mps.is_built()
        return "this Mac or its macOS does not support it" if built else "torch was built without it"
    if torch.cuda.is_available():
        return None if _usable_gpus() else _no_kernels(0)
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    if driver := machine.nvml().gpus and machine.nvml().driver:
        return f"torch {torch.__version__} can't start CUDA {torch.version.cuda} with the NVIDIA driver {driver}"
    return f"torch found no NVIDIA GPU with a driver for CUDA {torch.version.cuda}"


def _free_gpu(local_rank: int, run: Path | None, warn: Callable[[str], object]) -> int:
    """CUDA and NVML number GPUs differently, so they are matched by UUID."""
    usable, nvml = _usable_gpus(), machine.nvml()
    indices = {str(torch.cuda.get_device_properties(index).uuid): index for index in usable}
    if (inherited := os.environ.get(CHOICE_VARIABLE, "")) in indices:
        return indices[inherited]
    known = sorted((gpu for gpu in nvml.gpus if gpu.uuid[4:] in indices), key=lambda gpu: indices[gpu.uuid[4:]])
    if not (candidates := best_first(nvml, known)):
        return usable[local_rank % len(usable)]
    if run is None:
        return indices[candidates[local_rank % len(candidates)].gpu.uuid[4:]]
    chosen, exclusive = take(candidates, run, _claims) or (candidates[local_rank % len(candidates)], True)
    os.environ[CHOICE_VARIABLE] = uuid = chosen.gpu.uuid[4:]
    if not (chosen.free and exclusive) and chosen.free_bytes is not None:
        left = f"cuda:{indices[uuid]}, with {format_bytes(chosen.free_bytes)} left"
        warn(f"No GPU was free, so this run shares {left}. Its speed depends on the others there.")
    return indices[uuid]


def select_device(
    name: str, local_rank: int = 0, run: Path | None = None, warn: Callable[[str], object] = lambda message: None
) -> torch.device:
    """`auto` prefers a free GPU, and keeps it for `run`. With `cuda`, ranks spread over the visible GPUs in order."""
    kind, _, index = name.partition(":")
    if kind == "auto":
        kind = next((choice for choice in ("cuda", "mps") if why_unavailable(choice) is None), "cpu")
        if kind == "cuda":
            index = str(_free_gpu(local_rank, run, warn))
        elif advice := _remedy():
            warn(f"This run is on the CPU although there is a GPU: {why_unavailable('cuda')}. {advice}")
    elif kind != "cpu" and (reason := why_unavailable(kind)):
        advice = "Use --device cpu or --device auto; `segtui doctor` shows what this machine has."
        mend = _remedy() if kind == "cuda" else ""
        raise UnavailableError(f"The device {name} is not available: {reason}.", mend or advice)
    if kind != "cuda":
        return torch.device(kind)
    count = torch.cuda.device_count()
    if index and int(index) >= count:
        raise UnavailableError(f"The device {name} is not available.", f"The last visible GPU is cuda:{count - 1}.")
    number = int(index) if index else local_rank % count
    if not _has_kernels(number):
        raise UnavailableError(f"The device {name} is not available: {_no_kernels(number)}.", _remedy())
    device = torch.device("cuda", number)
    torch.cuda.set_device(device)
    return device


def device_facts(device: torch.device) -> dict[str, object]:
    facts: dict[str, object] = {"torch_threads": torch.get_num_threads()}
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        facts |= {
            "gpu": properties.name,
            "gpu_memory_bytes": properties.total_memory,
            "gpu_uuid": f"GPU-{properties.uuid}",
        }
    elif device.type == "mps":
        facts |= {"gpu": "Apple GPU (MPS)", "gpu_memory_bytes": torch.mps.recommended_max_memory()}
    return facts


if __name__ == "__main__":  # for `segtui doctor`, which does not import torch itself
    import torchvision  # noqa: F401 (it fails here if it was built for another torch)

    why_not = {kind: why_unavailable(kind) for kind in ("cuda", "mps")}
    found = {"auto": str(select_device("auto")), "cuda_version": torch.version.cuda, "why_not": why_not}
    print(json.dumps({**found, "remedy": _remedy() if why_not["cuda"] else ""}))
