"""What `segtui doctor` finds out, and what it advises."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from dataclasses import asdict
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from segtui.record.storage.folder import cache_folder, runs_folder
from segtui.supervise.process import module_command
from segtui.system import machine
from segtui.system.gpu_watch import in_container
from segtui.system.memory import Cgroup, read_held, shared_memory
from segtui.units import format_bytes

PACKAGES = ("torch", "torchvision", "transformers", "monai", "av", "textual", "submitit", "nvidia-ml-py")
YOLO_PACKAGES = ("ultralytics-opencv-headless", "ultralytics")
SMALL_SHM_BYTES, LOW_DISK_BYTES = 1e9, 5e9


def _version(*names: str) -> str | None:
    for name in names:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _torch() -> dict[str, Any]:
    """Asked in a process of its own, since a broken torch can crash or hang whoever imports it."""
    if not find_spec("torch"):
        return {"absent": True}
    try:
        done = subprocess.run(module_command("segtui.worker.device"), capture_output=True, text=True, timeout=120)
        return json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        return {"error": "importing it took more than two minutes"}
    except (ValueError, IndexError):
        return {"error": (done.stderr.strip().splitlines() or ["it crashed"])[-1]}


def _cached_models() -> list[dict[str, Any]]:
    if not find_spec("huggingface_hub"):
        return []
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repositories = scan_cache_dir().repos
    except CacheNotFound:
        return []
    models = [repo for repo in repositories if repo.repo_type == "model" and repo.size_on_disk]
    return sorted(({"id": repo.repo_id, "size_bytes": repo.size_on_disk} for repo in models), key=lambda row: row["id"])


def _folder(path: Path) -> dict[str, Any]:
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))  # noqa: PTH110
    writable = os.access(existing, os.W_OK) and existing.is_dir()
    return {"path": str(path), "free_bytes": shutil.disk_usage(existing).free, "writable": writable}


def examine() -> dict[str, Any]:
    cgroup, nvml = Cgroup.of(), machine.nvml()
    (ceiling, kind), (shm_used, shm_total) = cgroup.ceiling(), shared_memory()
    findings = {
        "schema": 1,
        "hardware": machine.hardware(),
        "devices": [asdict(device) for device in machine.devices()],
        "torch": _torch(),
        "memory": {
            "ram_kind": "rss" if read_held(psutil.Process()).pss is None else "pss",
            "ram_limit_bytes": ceiling,
            "ram_limit_kind": kind,
            "ram_free_bytes": cgroup.free(),
            "counts_oom_kills": cgroup.oom_kills() is not None,
            "shm_bytes": shm_used,
            "shm_total_bytes": shm_total,
        },
        "nvml": {
            "reason": nvml.reason,
            "driver": nvml.driver,
            "cuda_visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "container": in_container(),
            "gpus": [asdict(nvml.read(gpu)) for gpu in nvml.gpus],
        },
        "folders": {"runs": _folder(runs_folder()), "cache": _folder(cache_folder())},
        "versions": machine.versions()
        | {name: _version(name) for name in PACKAGES}
        | {"ultralytics": _version(*YOLO_PACKAGES)},
        "tools": {
            "c++": next(filter(None, map(shutil.which, (os.environ.get("CXX", "c++"), "g++", "clang++"))), None),
            "sbatch": shutil.which("sbatch"),
        },
        "models": _cached_models(),
    }
    return {**findings, "advice": advise(findings)}


def advise(findings: dict[str, Any]) -> list[str]:
    memory, nvml, torch = findings["memory"], findings["nvml"], findings["torch"]
    shm, no_cuda = memory["shm_total_bytes"], torch.get("why_not", {}).get("cuda")
    rules = [
        ("absent" in torch, "This is the monitor-only install. Model workloads need `pipx install .` in its place."),
        ("error" in torch, f"torch does not work: {torch.get('error')}. Reinstall torch and torchvision together."),
        (nvml["gpus"] and no_cuda, f"There is a GPU, but {no_cuda}. {torch.get('remedy', '')}".strip()),
        (
            nvml["gpus"] and nvml["container"],
            "In a container the driver may report host PIDs, and GPU memory is then device-wide. "
            "`docker run --pid=host`, or calling segtui.log in the job, gives the run's own.",
        ),
        (
            memory["ram_limit_kind"] == "cgroup"
            and memory["ram_limit_bytes"] < 0.9 * findings["hardware"]["ram_bytes"],
            f"A cgroup limits RAM to {format_bytes(memory['ram_limit_bytes'])}, whatever `free` says. "
            "Set --max-ram a little below that, to be stopped cleanly rather than killed.",
        ),
        (
            memory["ram_kind"] == "rss",
            "PSS can't be read here. RAM is shown as RSS, which counts shared pages repeatedly.",
        ),
        (not memory["counts_oom_kills"], "No out-of-memory counter can be read, so such a kill shows only as SIGKILL."),
        (
            shm and shm < SMALL_SHM_BYTES,
            f"/dev/shm has only {format_bytes(shm)}, and loader workers need it. Try `docker run --shm-size=8g`.",
        ),
        (not findings["tools"]["c++"], "torch.compile needs a C++ compiler: install g++ or clang."),
        (
            "absent" not in torch and not findings["versions"]["ultralytics"],
            'YOLO, FastSAM and .pt models need the yolo extra (AGPL): pip install ".[yolo]" in segtui\'s folder.',
        ),
    ]
    for name, folder in findings["folders"].items():
        low = f"only {format_bytes(folder['free_bytes'])} free" if folder["writable"] else "no write access"
        bad = folder["free_bytes"] < LOW_DISK_BYTES or not folder["writable"]
        rules.append((bad, f"The {name} folder has {low}. SEGTUI_HOME moves it."))
    return [text for applies, text in rules if applies]
