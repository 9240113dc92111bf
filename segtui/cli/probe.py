"""`segtui probe`."""

from __future__ import annotations

from typing import Any

import click

from segtui.cli.arguments import FILE
from segtui.cli.launch import launch_options, launch_preset


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--steps", metavar="N", help="End the script after this many steps (30, or more with many workers).")
@click.option("--yes", "-y", is_flag=True, help="Go on without asking if this machine can't guard your files.")
@launch_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, shell_complete=FILE.shell_complete)
def probe(command: tuple[str, ...], steps: str | None, **flags: Any) -> int:
    """Forecast your own script from its first steps: segtui probe -- python train.py

    Put {batch_size} in the command to find the largest batch that fits. --set tune=true tries loader settings.
    """
    from segtui.config.presets import Preset
    from segtui.workloads.command.options import name_of

    values = {"workload": "probe", "options.command": list(command), "options.steps": steps}
    return launch_preset(Preset(f"probe {name_of(command)}").override(values), flags)
