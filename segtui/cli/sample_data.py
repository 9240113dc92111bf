"""`segtui sample-data`."""

from __future__ import annotations

from pathlib import Path

import click

from segtui.errors import InputError


@click.command("sample-data")
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--kind",
    type=click.Choice(["photos", "scans", "cells"]),
    default="photos",
    help="Photos, MRI-like volumes, or images of cells that touch.",
)
def sample_data(folder: Path, kind: str) -> None:
    """Generate a small labelled dataset to try things on."""
    if kind == "scans":
        from segtui.data.phantoms import COUNTS
        from segtui.data.phantoms import write_phantoms as write
    elif kind == "cells":
        from segtui.data.cultures import COUNTS
        from segtui.data.cultures import write_cultures as write
    else:
        from segtui.data.field import COUNTS
        from segtui.data.field import write_field as write

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and is not an empty folder.", "Name a new one.")
    write(folder)
    noun = "images of cells" if kind == "cells" else kind
    click.echo(f"{folder / 'labelled'} has {COUNTS['train'] + COUNTS['val']} generated {noun} with their labels.")
    click.echo(f"{folder / 'new'} has {COUNTS['new']} more, with none.")
