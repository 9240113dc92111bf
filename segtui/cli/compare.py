"""`segtui compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from segtui.cli.arguments import RUN, json_option, print_json
from segtui.errors import ExitCode, InputError

if TYPE_CHECKING:
    from segtui.record.storage.folder import RunFolder


@click.command("compare")
@click.argument("folders", metavar="RUN...", type=RUN, nargs=-1, required=True)
@click.option("--fail-if-slower", metavar="5%", help="Exit with 1 if a variant is that much slower than the first.")
@click.option("--metric", metavar="NAME", help="Judge quality by this metric. NAME:lower says that lower is better.")
@click.option("--separate", is_flag=True, help="Give every run its own row, even runs that differ in nothing.")
@json_option
def compare_(
    folders: tuple[RunFolder, ...], fail_if_slower: str | None, metric: str | None, separate: bool, as_json: bool
) -> int:
    """Compare speed, memory and quality with the first run.

    A sweep brings all its variants. Runs made with --repeats, and runs alike in name, options and machine, count as
    repeats of one variant: it takes repeats to tell a difference from noise.
    """
    from segtui.record.state.result import SCHEMA
    from segtui.report.comparison.build import compare
    from segtui.report.comparison.table import comparison_text
    from segtui.report.comparison.variants import arms_of
    from segtui.units import parse_fraction

    try:
        allowed = None if fail_if_slower is None else parse_fraction(fail_if_slower)
    except ValueError as error:
        raise InputError(f"--fail-if-slower: {error}.") from None
    if len(arms := arms_of(folders, separate=separate)) < 2:
        raise InputError(f"There is nothing to compare {folders[0].id} with.", "Name two different runs, or a sweep.")
    found = compare(arms, allowed, metric and metric.strip())
    if as_json:
        print_json({"schema": SCHEMA, **found})
    else:
        click.echo(comparison_text(found))
    return ExitCode.FAILED if found["gate"] and not found["gate"]["passed"] else ExitCode.OK
