"""Sweeps over a script's own arguments: a swept key that its command names in braces is filled in there."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from segtui.config.braces import fill, fill_text, names_in
from segtui.config.presets import Preset
from segtui.config.workload import Workload
from segtui.errors import InputError, did_you_mean


def _names(workload: Workload, options: Mapping[str, Any], sweep: Mapping[str, list[Any]]) -> set[str]:
    """The names in the braces of its command, or of any of its commands if that is swept too."""
    if not workload.templated:
        return set()
    option = workload.templated[0]
    return names_in([str(command) for command in sweep.get(option, [options.get(option)])]) - {option}


def braced_keys(workload: Workload, options: Mapping[str, Any], sweep: Mapping[str, list[Any]]) -> list[str]:
    """The swept keys that are the script's. One such as `device` then means nothing to segtui itself."""
    names = _names(workload, options, sweep)
    return [key for key in sweep if key in names]


def _text(value: Any, written: Any) -> str:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(written)


def typed_values(preset: Preset, workload: Workload) -> dict[str, list[str]]:
    """The values of the script's keys, as they were typed. A key that nothing would use is refused."""
    options, sweep = preset.table("options"), preset.table("sweep")
    braced = braced_keys(workload, options, sweep)
    for key in sweep if workload.templated else ():
        if key not in (*braced, "device", *workload.options.model_fields):
            guess = did_you_mean(key, [*_names(workload, options, sweep), *workload.options.model_fields], 0.75)
            advice = guess or f"Write {{{key}}} where its value belongs, as in `python train.py --{key} {{{key}}}`."
            where = preset.where(f"sweep.{key}")
            raise InputError(f"{where}: {key} is swept, but the command has no {{{key}}}.", advice)
    values = {key: list(map(_text, sweep[key], preset.as_written(f"sweep.{key}"))) for key in braced}
    for key, texts in values.items():
        if any("\0" in text for text in texts):
            raise InputError(f"{preset.where(f'sweep.{key}')}: a value of {key} holds a NUL character.")
    return values


def filled(workload: Workload, options: Mapping[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
    """Those options that change when one variant's values are filled in."""
    if not values or not workload.templated:
        return {}
    command, *others = workload.templated
    changed: dict[str, Any] = {name: fill_text(str(options[name]), values) for name in others if options.get(name)}
    return {**changed, command: fill(options[command], values)}
