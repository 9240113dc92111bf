"""Presets as text: the catalogue, and one preset as TOML with every option explained."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

import tomli_w

from segtui.config.describe import describe_options
from segtui.config.options import Options
from segtui.config.presets import SCALARS, Preset
from segtui.config.resolve import anchored, workload_of
from segtui.config.tables import Limits, Slurm
from segtui.record.storage.output import clean
from segtui.report.tables import columns


def catalogue(entries: Sequence[dict[str, Any]]) -> str:
    width = max(
        shutil.get_terminal_size((120, 24)).columns - max((len(entry["name"]) for entry in entries), default=0) - 3, 30
    )
    rows = []
    for entry in entries:
        paragraphs = [entry["description"], f"[{entry['why_not']}]" if entry["why_not"] else ""]
        rows.append((entry["name"], "\n".join(textwrap.fill(text, width) for text in paragraphs if text)))
    return columns(rows)


def _line(key: str, value: Any) -> str:
    def inline(item: Any) -> str:
        if isinstance(item, dict):
            return "{" + ", ".join(_line(name, entry) for name, entry in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ", ".join(map(inline, item)) + "]"
        return tomli_w.dumps({"v": item}).removeprefix("v = ").strip()

    return tomli_w.dumps({key: 0}).removesuffix("0\n") + inline(value)


def _table(preset: Preset, name: str, model: type[Options]) -> list[str]:
    given, lines = preset.table(name), ["", f"[{name}]"]
    for option in describe_options(model):
        choices = f" One of: {', '.join(map(str, option.choices))}." if option.kind == "choice" else ""
        lines += textwrap.wrap(option.description + choices, 110, initial_indent="# ", subsequent_indent="# ")
        if option.name in given:
            lines.append(_line(option.name, anchored(preset, f"{name}.{option.name}", model)))
        elif option.default is None:
            lines.append(f"# {option.name} = ({option.kind}, {'needed' if option.required else 'not set'})")
        else:
            lines.append(f"# {_line(option.name, option.default)}")
        lines.append("")
    return lines[:-1] + [_line(key, value) for key, value in given.items() if key not in model.model_fields]


def annotated(preset: Preset) -> str:
    """Valid TOML that gives the same run from any folder. Options left at their defaults are commented out."""
    workload = workload_of(preset)
    lines = [f"# {preset.name}: {workload.summary}"]
    lines += [_line(key, preset.values[key]) for key in SCALARS if key in preset.values]
    lines += _table(preset, "options", workload.options)
    if sweep := preset.table("sweep"):
        lines += ["", "[sweep]"]
        lines += [_line(key, anchored(preset, f"sweep.{key}", workload.options)) for key in sweep]
    lines += _table(preset, "limits", Limits)
    if preset.table("slurm"):
        lines += _table(preset, "slurm", Slurm)
    return clean("\n".join(lines))
