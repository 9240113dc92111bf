"""`segtui review` and `segtui flags`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from segtui.cli.arguments import FILE, RunType, json_option, print_json
from segtui.cli.dashboard import open_dashboard
from segtui.errors import InputError

if TYPE_CHECKING:
    from segtui.record.storage.folder import RunFolder


class RunToReview(RunType):
    """`last` passes over the workers of `label`, since labelling from a review starts one."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> RunFolder:
        from segtui.record.storage.folder import newest_run

        newest = newest_run(lambda spec: spec.workload != "label") if value == "last" else None
        return newest or super().convert(value, param, ctx)


def require_review(run: RunFolder) -> None:
    from segtui.review.files import review_stamp

    if not review_stamp(run.artifacts):
        advice = "`predict`, `evaluate`, `train`, `finetune`, and `track` with truth, keep them as they end."
        raise InputError(f"{run.id} has no scored images to review.", advice)


@click.command()
@click.argument("run", type=RunToReview(), default="last")
def review(run: RunFolder) -> None:
    """Look at where a run's masks are wrong or unsure, worst image first."""
    require_review(run)
    open_dashboard(run, page="review")


@click.command()
@click.argument("run", type=RunToReview(), default="last")
@click.option("-o", "--output", metavar="FILE", type=FILE, help="Write them as .csv, .json, or paths as .txt.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
def flags(run: RunFolder, output: Path | None, force: bool, as_json: bool) -> None:
    """List or export the images that were flagged in a run's review."""
    from segtui.record.storage.output import clean
    from segtui.report.destination import expand_home
    from segtui.report.flagged import flagged_images, write_flagged
    from segtui.review.flags import Flags
    from segtui.review.index import read_review

    stored = Flags(run)
    if not stored.read():
        require_review(run)
        click.echo(f"segtui: no image is flagged. In `segtui review {clean(run.id)}`, f flags one.", err=True)
    scored = read_review(run.artifacts)
    if output:
        write_flagged(scored, stored, expand_home(output), force)
    if as_json:
        print_json(flagged_images(scored, stored))
    elif output:
        click.echo(clean(str(expand_home(output))))
    else:
        for row in flagged_images(scored, stored):
            click.echo(clean(row["image"]).replace("\n", " "))
