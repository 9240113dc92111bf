"""The findings of `segtui doctor` as text."""

from __future__ import annotations

from typing import Any

from segtui.report.tables import columns
from segtui.units import format_bytes

_GPU_FIELDS = {"used_bytes": "used", "utilisation_percent": "% busy", "temperature_c": "C", "power_w": "W"}


def _device(device: dict[str, Any]) -> str:
    if not device["available"]:
        return f"not available: {device['reason']}"
    return f"{device['label']}; {format_bytes(device['free_bytes'])} free of {format_bytes(device['total_bytes'])}"


def _gpu(gpu: dict[str, Any]) -> str:
    figures = [
        f"{label.strip('% ')} n/a ({gpu['reasons'][key]})"
        if gpu[key] is None
        else f"{format_bytes(gpu[key]) if key == 'used_bytes' else round(gpu[key])} {label}"
        for key, label in _GPU_FIELDS.items()
    ]
    return f"{gpu['name']}, {gpu['uuid']}\n{', '.join(figures)}"


def doctor_text(findings: dict[str, Any]) -> str:
    memory, nvml, torch = findings["memory"], findings["nvml"], findings["torch"]
    visible = nvml["cuda_visible_devices"]
    shm = f"{format_bytes(memory['shm_bytes'])} used of {format_bytes(memory['shm_total_bytes'])}"
    sections = {
        "Devices": [
            *((device["name"], _device(device)) for device in findings["devices"]),
            ("auto", f"torch chooses {torch['auto']}" if "auto" in torch else "unknown, as torch does not load"),
        ],
        "Memory": [
            ("ceiling", f"{format_bytes(memory['ram_limit_bytes'])}, set by the {memory['ram_limit_kind']}"),
            ("measured as", memory["ram_kind"].upper()),
            ("OOM kills", "counted by the cgroup" if memory["counts_oom_kills"] else "n/a (no cgroup counter)"),
            ("/dev/shm", shm if memory["shm_total_bytes"] else "n/a (there is none)"),
        ],
        "NVIDIA": [
            ("driver", nvml["driver"] or f"n/a ({nvml['reason']})"),
            ("CUDA_VISIBLE_DEVICES", "not set" if visible is None else f'"{visible}"'),
            *(("GPU", _gpu(gpu)) for gpu in nvml["gpus"]),
        ],
        "Folders": [
            (name, f"{at['path']}; {format_bytes(at['free_bytes'])} free") for name, at in findings["folders"].items()
        ],
        "Versions": [
            (name, found or "not installed") for name, found in (findings["versions"] | findings["tools"]).items()
        ],
        "Cached models": [(model["id"], format_bytes(model["size_bytes"])) for model in findings["models"]]
        or [("none", "")],
        "Advice": [("-", text) for text in findings["advice"]] or [("nothing to mend", "")],
    }
    return "\n\n".join(f"{title}\n{columns(rows, indent='  ')}" for title, rows in sections.items())
