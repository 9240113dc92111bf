"""Arguments and options that several commands share, with their shell completion."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from segtui.record.storage.folder import RunFolder


class RunType(click.ParamType):
    name = "run"

    def __init__(self, newest_of_name: bool = False) -> None:
        self._newest_of_name = newest_of_name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> RunFolder:
        from segtui.record.storage.folder import find_run

        return find_run(value, newest_of_name=self._newest_of_name) if isinstance(value, str) else value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from segtui.record.storage.folder import list_runs

        names = ["last", *sorted(run.id for run in list_runs())]
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]


RUN, RUN_TO_VIEW = RunType(), RunType(newest_of_name=True)
FILE = click.Path(path_type=Path, readable=False)  # or folder; checked where it is used

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
where_option = click.option(
    "--where", multiple=True, metavar="NAME=VALUE", help="Only runs with this setting or option. Also <, > and !=."
)


def complete_preset(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    from segtui.config.presets import list_presets

    names = [CompletionItem(name) for name in list_presets() if name.startswith(incomplete.lower())]
    return names or [CompletionItem(incomplete, type="file")]


def complete_device(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    from segtui.config.device import DEVICES

    return [name for name in DEVICES if name.startswith(incomplete.lower())]


def complete_option(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """The option names of the preset that is named earlier on the line."""
    from segtui.config.presets import load_preset
    from segtui.config.registry import get_workload
    from segtui.errors import SegtuiError

    try:
        options = get_workload(load_preset(ctx.params.get("preset") or "").workload).options
    except SegtuiError:
        return []
    return [name for name in options.model_fields if name.startswith(incomplete.lower())]


def parse_size(text: str) -> tuple[int, int] | None:
    """The two numbers of `120x36`."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*[x×,]\s*(\d{1,9})\s*", text.lower(), re.ASCII)
    return (int(match[1]), int(match[2])) if match else None


def print_json(document: Any) -> None:
    from segtui.record.events.lines import plain

    click.echo(json.dumps(plain(document), indent=2))
