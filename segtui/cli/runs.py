"""Commands that look at runs, compare them, stop them and delete them."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

import click

from segtui.cli.arguments import RUN, RUN_TO_VIEW, json_option, print_json, where_option
from segtui.cli.dashboard import open_dashboard
from segtui.cli.streams import reader_gone
from segtui.errors import ExitCode, InputError, SegtuiError, Unconfirmed

if TYPE_CHECKING:
    from segtui.record.storage.folder import RunFolder


@click.command()
@click.argument("folder", metavar="[RUN]", type=RUN_TO_VIEW, default="last")
def attach(folder: RunFolder) -> None:
    """Open the dashboard on one run (by default the newest)."""
    folder.spec()  # a run that can't be opened is better explained before the screen is taken over
    open_dashboard(folder)


@click.command("list")
@click.option("--all", "-a", "with_variants", is_flag=True, help="Include the variants of sweeps.")
@where_option
@json_option
def list_(with_variants: bool, where: tuple[str, ...], as_json: bool) -> None:
    """List runs, newest first."""
    from segtui.record.state.result import list_results
    from segtui.record.storage.output import clean
    from segtui.report.settings import Condition, searchable
    from segtui.report.summary import listing

    conditions = list(map(Condition.parse, where))
    results, errors = list_results()
    results = [result for result in results if all(each.holds(searchable(result)) for each in conditions)]
    for error in errors:
        click.echo(clean(f"segtui: {error}"), err=True)
    if as_json:
        print_json(results)
    elif where and not results:
        click.echo("No run has those settings.")
    else:
        click.echo(listing([result for result in results if with_variants or where or not result["parent"]]))


@click.command()
@click.argument("folder", metavar="[RUN]", type=RUN_TO_VIEW, default="last")
@json_option
def show(folder: RunFolder, as_json: bool) -> None:
    """Print a run's result."""
    from segtui.cli.viewing import print_result
    from segtui.record.state.reader import read_run

    print_result(read_run(folder), as_json)


@click.command()
@click.argument("folder", metavar="[RUN]", type=RUN_TO_VIEW, default="last")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@click.option("--rank", type=click.IntRange(min=0), help="Only this rank's output.")
def logs(folder: RunFolder, follow: bool, rank: int | None) -> None:
    """Print a run's output, as plain text."""
    from segtui.record.state.reader import RunReader
    from segtui.report.headless import Echo

    reader, echo = RunReader(folder), Echo(folder, rank, whole=True)
    if rank is not None and rank >= reader.spec.ranks:
        raise InputError(f"{folder.id} has no rank {rank}.", f"Its last is {reader.spec.ranks - 1}.")
    while True:
        going = follow and reader.poll().live
        for line in echo.lines(final=not going):
            sys.stdout.write(line + "\n")
        sys.stdout.flush()
        if not going or reader_gone():
            return
        time.sleep(0.25)


@click.command()
@click.argument("folder", metavar="[RUN]", type=RUN_TO_VIEW, default="last")
@click.option("--all", "-a", "everything", is_flag=True, help="Every thread, and the frames of libraries too.")
@json_option
def stack(folder: RunFolder, everything: bool, as_json: bool) -> None:
    """Show where each Python process of a live run is now."""
    from segtui.launch.stacks import read_stacks
    from segtui.report.profile import stack_lines

    stacks = read_stacks(folder)
    if as_json:
        print_json(stacks)
    else:
        click.echo("\n".join(text for _, text in stack_lines(stacks, everything)))


@click.command("compare")
@click.argument("folders", metavar="RUN...", type=RUN, nargs=-1, required=True)
@click.option("--fail-if-slower", metavar="5%", help="Exit with 1 if a variant is that much slower than the first.")
@click.option("--metric", metavar="NAME", help="Judge quality by this metric. NAME:lower says that lower is better.")
@click.option("--best", is_flag=True, help="Judge quality by the best value of each run, and not by the last.")
@where_option
@click.option("--separate", is_flag=True, help="Give every run its own row, even runs that differ in nothing.")
@json_option
def compare_(
    folders: tuple[RunFolder, ...],
    fail_if_slower: str | None,
    metric: str | None,
    best: bool,
    where: tuple[str, ...],
    separate: bool,
    as_json: bool,
) -> int:
    """Compare speed, memory and quality with the first run.

    A sweep brings all its variants. Runs made with --repeats, and runs alike in name, options and machine, count as
    repeats of one variant: it takes repeats to tell a difference from noise.
    """
    from segtui.record.state.result import SCHEMA
    from segtui.report.comparison.build import compare
    from segtui.report.comparison.table import comparison_text
    from segtui.report.comparison.variants import arms_of, arms_where
    from segtui.report.settings import Condition
    from segtui.units import parse_fraction

    try:
        allowed = None if fail_if_slower is None else parse_fraction(fail_if_slower)
    except ValueError as error:
        raise InputError(f"--fail-if-slower: {error}.") from None
    if len(arms := arms_of(folders, separate=separate)) < 2:
        raise InputError(f"There is nothing to compare {folders[0].id} with.", "Name two different runs, or a sweep.")
    if len(arms := arms_where(arms, list(map(Condition.parse, where)))) < 2:
        raise InputError(f"--where leaves {'one variant' if arms else 'no variant'}, and a comparison needs two.")
    found = compare(arms, allowed, metric and metric.strip(), best)
    if as_json:
        print_json({"schema": SCHEMA, **found})
    else:
        click.echo(comparison_text(found))
    return ExitCode.FAILED if found["gate"] and not found["gate"]["passed"] else ExitCode.OK


@click.command()
@click.argument("folder", metavar="RUN", type=RUN)
def stop(folder: RunFolder) -> None:
    """Stop a run: TERM, a grace period, then KILL."""
    from segtui.launch import control
    from segtui.record.state.reader import read_run
    from segtui.supervise.leftovers import abandoned_variants

    if not (state := read_run(folder)).live:
        click.echo(f"{folder.id} has already ended: {state.status}")
        for variant in abandoned_variants(state):
            click.echo(f"Its run {variant.id} had gone on, and is now {control.stop(variant.folder).status}.")
        if count := control.end_leftovers(state):
            click.echo(f"Ended {count} {'process' if count == 1 else 'processes'} that it had left behind.")
        return
    if (state := control.stop(folder)).live:
        raise SegtuiError(
            f"{folder.id} has been asked to stop, but has not ended yet.", "`segtui show` tells when it has."
        )
    click.echo(f"{folder.id}: {state.status}")


@click.command()
@click.argument("folders", metavar="RUN...", type=RUN, nargs=-1, required=True)
@click.option("--yes", "-y", is_flag=True, help="Don't ask first.")
def rm(folders: tuple[RunFolder, ...], yes: bool) -> None:
    """Delete finished runs, with their checkpoints and other artifacts."""
    from segtui.cli.notices import confirmed, tell_of_leftovers
    from segtui.launch import control

    for folder in dict.fromkeys(folders):
        if not folder.path.exists():  # it went with its sweep
            continue
        risk = f"This deletes {folder.id}, with its checkpoints and masks."
        if yes or confirmed(Unconfirmed(risk, "There is no terminal to ask at, so add --yes."), "Go on?"):
            tell_of_leftovers(folder)
            click.echo("\n".join(f"deleted {run_id}" for run_id in control.remove(folder)))
