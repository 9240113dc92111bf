"""Arguments and options that several commands share, with their shell completion."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

if TYPE_CHECKING:
    from segtui.record.folder import RunFolder


class RunType(click.ParamType):
    name = "run"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> RunFolder:
        from segtui.record.folder import find_run

        return find_run(value) if isinstance(value, str) else value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from segtui.record.folder import list_runs

        names = ["last", *sorted(run.id for run in list_runs())]
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]


RUN = RunType()

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


def complete_preset(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    from segtui.config.presets import list_presets

    names = [CompletionItem(name) for name in list_presets() if name.startswith(incomplete)]
    return names or [CompletionItem(incomplete, type="file")]


def print_json(document: Any) -> None:
    from segtui.record.events import plain

    click.echo(json.dumps(plain(document), indent=2))
