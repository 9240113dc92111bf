"""`segtui export`."""

from __future__ import annotations

from pathlib import Path

import click

from segtui.cli.arguments import FILE, RUN, parse_size
from segtui.cli.review import require_review
from segtui.errors import InputError

SMALLEST, DEFAULT, LARGEST = (80, 24), (120, 36), (400, 150)


def _size(text: str) -> tuple[int, int]:
    if not (size := parse_size(text)):
        raise InputError(f'--size "{text}" is not a size.', "Write columns by rows, such as 120x36.")
    if not all(low <= cells <= high for low, cells, high in zip(SMALLEST, size, LARGEST, strict=True)):
        raise InputError(
            f"--size {text} is out of range.", "It can be from {}x{} to {}x{}.".format(*SMALLEST, *LARGEST)
        )
    return size


@click.command()
@click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=RUN.shell_complete)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=FILE,
    help="The file to write: .png, .svg, .html, .md, .csv or .json, or .onnx for the model.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option(
    "--size",
    metavar="COLUMNSxROWS",
    help="The dashboard's size in a .png or .svg. Default: 120x36. For .onnx, the one size to take, WxH or WxHxD.",
)
@click.option("--review", is_flag=True, help="In a .png or .svg, show the Review tab with the worst image.")
def export(names: tuple[str, ...], output: Path, force: bool, size: str | None, review: bool) -> None:
    """Save a run, a sweep or a comparison of several as a picture, a report or data.

    With a FILE that ends in .onnx, save the model of a train run or a checkpoint folder.
    """
    from segtui.record.storage.folder import find_run
    from segtui.record.storage.output import clean
    from segtui.report.destination import PICTURE_SUFFIXES, check_destination, expand_home
    from segtui.report.export import format_of, write_export

    path = expand_home(output)
    is_model = path.suffix.lower() == ".onnx"
    runs = [] if is_model else [find_run(name) for name in names]
    if is_model and not review:
        from segtui.cli.export_model import export_model

        export_model(names, path, size, force)
    elif not is_model and format_of(path) in PICTURE_SUFFIXES:
        cells = DEFAULT if size is None else _size(size)
        check_destination(path, force)
        if review:
            if len(set(runs)) > 1:
                raise InputError("--review shows one run, and several are named.", "Export them one at a time.")
            require_review(runs[0])
        from segtui.tui.screenshot import save_screenshot

        save_screenshot(list(dict.fromkeys(runs)), path, size=cells, review=review)
    elif size is not None or review:
        flag = "--review" if review else "--size"
        raise InputError(f"{flag} is for .png and .svg, and {path.name} is neither.", "Leave it out.")
    else:
        write_export(runs, path, overwrite=force)
    click.echo(clean(str(path)))
