"""The command line's `--set`, `--sweep` and other flags, laid over a preset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from segtui.config.presets import Preset, normal_key
from segtui.errors import InputError

_FLAGS = {
    **{name: name for name in ("device", "repeats", "procs", "fail_if_slower", "on_end")},
    **{name: f"limits.{name}" for name in ("max_ram", "max_gpu", "max_time")},
}


def _pair(flag: str, text: str, example: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{flag} {text}: write it as {example}.")
    return normal_key(key).removeprefix("options."), value


def split_values(text: str) -> list[str]:
    """Split at commas outside brackets, so that `[1,2],[3,4]` is two values."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values if value.strip()]


def apply_flags(preset: Preset, flags: Mapping[str, Any]) -> Preset:
    """`--set` also reaches the other tables, as in `--set slurm.partition=gpu`."""
    values = {key: flags[name] for name, key in _FLAGS.items() if flags.get(name) is not None}
    for key, value in (_pair("--set", text, "KEY=VALUE") for text in flags.get("sets", ())):
        values[key if key == "device" or key.startswith(("limits.", "slurm.")) else f"options.{key}"] = value
    for key, value in (_pair("--sweep", text, "KEY=A,B") for text in flags.get("sweep", ())):
        if (key if key == "device" else f"options.{key}") in values or f"sweep.{key}" in values:
            raise InputError(f"{key} is given twice: it can be set or swept once.")
        values[f"sweep.{key}"] = split_values(value)
    return preset.override(values)
