"""`check-data`, `train`, `predict`, `evaluate` and `self-test`: short forms of `--preset NAME --set ...`."""

from __future__ import annotations

from typing import Any

import click

from segtui.cli.arguments import FILE
from segtui.cli.launch import launch_options, launch_preset


def _launch(preset: str, flags: dict[str, Any], **options: str | list[str] | None) -> int:
    from segtui.config.presets import load_preset

    given = {f"options.{key}": value for key, value in options.items() if value is not None}
    return launch_preset(load_preset(preset).override(given), flags)


def _datasets(paths: tuple[str, ...]) -> dict[str, str | list[str] | None]:
    return {"data": paths[0] if paths else None, "more_data": list(paths[1:]) or None}


@click.command("check-data")
@click.argument("data", nargs=-1, shell_complete=FILE.shell_complete)
@launch_options
def check_data(data: tuple[str, ...], **flags: Any) -> int:
    """Show what is in a labelled dataset, and what is wrong with it.

    Several datasets are read as one, as `train` reads them.
    """
    return _launch("check-data", flags, **_datasets(data))


@click.command()
@click.argument("data", nargs=-1, shell_complete=FILE.shell_complete)
@launch_options
def train(data: tuple[str, ...], **flags: Any) -> int:
    """Train a model that needs no prompt, from a folder of labels.

    Several datasets are learnt as one. To go on from a model, add --set model=RUN.
    """
    return _launch("train", flags, **_datasets(data))


@click.command()
@click.argument("model", required=False, shell_complete=FILE.shell_complete)
@click.argument("data", required=False, shell_complete=FILE.shell_complete)
@click.option("-o", "--output", metavar="FOLDER", shell_complete=FILE.shell_complete, help="Where to write the masks.")
@launch_options
def predict(model: str | None, data: str | None, output: str | None, **flags: Any) -> int:
    """Make masks for new images, stacks or video.

    MODEL is a run, a checkpoint folder, a hub id or a .pt file.
    """
    return _launch("predict", flags, model=model, data=data, output=output)


@click.command()
@click.argument("paths", metavar="[MODEL] DATA", nargs=-1, shell_complete=FILE.shell_complete)
@launch_options
def evaluate(paths: tuple[str, ...], **flags: Any) -> int:
    """Score a model against labels, and find its worst cases.

    To score masks that another program made, leave MODEL out and add --set predictions=FOLDER.
    """
    if len(paths) > 2:
        raise click.UsageError(f"evaluate takes a model and one dataset, but got {len(paths)} arguments.")
    model, data = (None, None, *paths)[-2:]
    named = {each.partition("=")[0].strip() for each in flags["sets"]}
    if not model and named & {"data", "images"} and not named & {"model", "predictions"}:
        model, data = data, None  # --set gives the dataset, so the one argument is the model
    return _launch("evaluate", flags, model=model, data=data)


@click.command("self-test")
@launch_options
def self_test(**flags: Any) -> int:
    """Check that the fast paths give the right answers on this device.

    It takes five minutes at most, and needs no network and no data.
    """
    return _launch("self-test", flags)
