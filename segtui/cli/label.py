"""`segtui label`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from segtui.cli.arguments import FILE, complete_device
from segtui.cli.dashboard import require_terminal
from segtui.config.install import require_complete
from segtui.errors import InputError


@click.command()
@click.argument("data", shell_complete=FILE.shell_complete)
@click.option("-o", "--output", metavar="LABELS", shell_complete=FILE.shell_complete, help="The folder for the labels.")
@click.option("--model", metavar="MODEL", shell_complete=FILE.shell_complete, help="Start from its predictions.")
@click.option("--device", metavar="DEVICE", shell_complete=complete_device, help="auto, cpu, mps, cuda or cuda:N.")
@click.option("--set", "sets", metavar="KEY=VALUE", multiple=True, help="One option, such as classes=road,sky.")
def label(data: str, output: str | None, model: str | None, **flags: Any) -> None:
    """Make or mend labels in the terminal, with a brush, SAM2 and a model that follows your strokes.

    DATA is a folder of images, a scan, a clip or a labelled dataset. It is never changed.
    """
    require_complete("Labelling")
    from segtui.config.overrides import apply_flags
    from segtui.data.formats.label_folder.folder import LabelFolder

    if output is None and LabelFolder.at(Path(data)) is None:
        raise InputError("label needs a folder to save the labels in.", "Name a new one, as in -o labels.")
    require_terminal()
    from segtui.tui.app import run_dashboard
    from segtui.tui.screens.label.opening import PRESET, prepare
    from segtui.tui.screens.label.screen import LabelScreen

    given = {"options.data": data, "options.output": output or data} | ({"options.model": model} if model else {})
    click.echo("segtui: reading the data", err=True)
    session, options, spec = prepare(apply_flags(PRESET.override(given), flags))
    run_dashboard(page="label", screen=lambda: LabelScreen(session, options, spec))
    click.echo(session.summary(), err=True)
