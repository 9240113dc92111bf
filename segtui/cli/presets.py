"""`segtui presets`, and the script for shell completion."""

from __future__ import annotations

from typing import Any

import click

from segtui.cli.arguments import complete_preset, json_option, print_json
from segtui.errors import SegtuiError


def _entry(name: str) -> dict[str, Any]:
    from segtui.config.presets import load_preset
    from segtui.launch.availability import why_not

    try:
        preset = load_preset(name)
    except SegtuiError as error:
        return {"name": name, "description": "", "workload": None, "path": None, "why_not": error.message}
    facts = {"description": preset.description, "workload": preset.workload, "path": str(preset.path)}
    return {"name": preset.name, **facts, "why_not": why_not(preset)[0]}


@click.command()
@click.argument("name", required=False, shell_complete=complete_preset)
@json_option
def presets(name: str | None, as_json: bool) -> None:
    """List presets, or print one with every option explained."""
    from dataclasses import asdict

    from segtui.config.describe import describe_options
    from segtui.config.presets import TABLES, list_presets, load_preset
    from segtui.config.registry import lacks_libraries
    from segtui.config.resolve import workload_of
    from segtui.report.presets import annotated, catalogue

    if name is None:
        entries = sorted(map(_entry, list_presets()), key=lambda entry: lacks_libraries(entry["workload"]))
        print_json(entries) if as_json else click.echo(catalogue(entries))
        return
    preset = load_preset(name)
    if as_json:
        fields = [asdict(option) for option in describe_options(workload_of(preset).options)]
        tables = {table: preset.table(table) for table in TABLES}
        print_json({**_entry(name), "device": preset.values.get("device", "auto"), **tables, "fields": fields})
    else:
        click.echo(annotated(preset))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes presets and runs.

    Add `eval "$(segtui completion bash)"` to your shell's start-up file.
    """
    from click.shell_completion import get_completion_class

    if completer := get_completion_class(shell):
        click.echo(completer(ctx.find_root().command, {}, "segtui", "_SEGTUI_COMPLETE").source())
