"""A workload's options as a table, for `segtui presets NAME`, the dashboard's form and the docs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, get_origin

from segtui.config.options import Options
from segtui.record.events.lines import plain
from segtui.units import parse_bytes, parse_duration

_KINDS = {bool: "true or false", int: "integer", float: "number", list: "list", tuple: "list", dict: "table"}


@dataclass(frozen=True)
class OptionInfo:
    name: str
    kind: str  # choice, path, size, duration, true or false, integer, number, list, table or text
    choices: list[Any]
    required: bool
    default: Any
    description: str


def _kind(model: type[Options], name: str) -> str:
    found = model.parts(name)
    parsers = [getattr(part, "func", None) for part in found]
    if model.located(name):
        return "path"
    if parse_bytes in parsers or parse_duration in parsers:
        return "size" if parse_bytes in parsers else "duration"
    kinds = [get_origin(part) or part for part in found]
    plain_kind = next((kind for python, kind in _KINDS.items() if python in kinds), None)
    return plain_kind or ("choice" if model.choices(name) and str not in kinds else "text")


def describe_options(model: type[Options]) -> list[OptionInfo]:
    return [
        OptionInfo(
            name,
            _kind(model, name),
            model.choices(name),
            field.is_required(),
            None if field.is_required() else plain(field.get_default(call_default_factory=True)),
            field.description or "",
        )
        for name, field in model.model_fields.items()
    ]


def as_typed(value: Any) -> str:
    """A value as one would type it after `--set KEY=`."""
    return "" if value is None else value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)
