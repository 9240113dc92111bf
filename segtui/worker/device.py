"""Choosing the torch device. A device that was asked for by name is never swapped for another."""

from __future__ import annotations

import json
import os
import sys

import torch

from segtui.errors import UnavailableError


def why_unavailable(kind: str) -> str | None:
    """Why torch can't use `cuda` or `mps` here, or None if it can."""
    if kind == "mps":
        if torch.backends.mps.is_available():
            return None
        if sys.platform != "darwin":
            return "MPS exists only on Macs"
        return (
            "this Mac or its macOS does not support it"
            if torch.backends.mps.is_built()
            else "torch was built without it"
        )
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    return f"torch found no NVIDIA GPU with a driver for CUDA {torch.version.cuda}"


def select_device(name: str, local_rank: int = 0) -> torch.device:
    """Ranks on one machine spread over its visible GPUs, unless one was named."""
    kind, _, index = name.partition(":")
    if kind == "auto":
        kind = next((choice for choice in ("cuda", "mps") if why_unavailable(choice) is None), "cpu")
    elif kind != "cpu" and (reason := why_unavailable(kind)):
        advice = "Use --device cpu or --device auto; `segtui doctor` shows what this machine has."
        raise UnavailableError(f"The device {name} is not available: {reason}.", advice)
    if kind != "cuda":
        return torch.device(kind)
    count = torch.cuda.device_count()
    if index and int(index) >= count:
        raise UnavailableError(f"The device {name} is not available.", f"The last visible GPU is cuda:{count - 1}.")
    device = torch.device("cuda", int(index) if index else local_rank % count)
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
    print(json.dumps({"auto": str(select_device("auto")), "cuda_version": torch.version.cuda, "why_not": why_not}))
