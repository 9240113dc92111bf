"""`segtui sample-data`."""

from __future__ import annotations

from pathlib import Path

import click

from segtui.errors import InputError


@click.command("sample-data")
@click.argument("folder", type=click.Path(path_type=Path))
def sample_data(folder: Path) -> None:
    """Generate a small labelled dataset to try things on."""
    from segtui.data.field import COUNTS, write_field

    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and is not an empty folder.", "Name a new one.")
    write_field(folder)
    click.echo(f"{folder / 'labelled'} has {COUNTS['train'] + COUNTS['val']} generated photos with their labels.")
    click.echo(f"{folder / 'new'} has {COUNTS['new']} more, with none.")
