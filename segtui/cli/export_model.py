"""`segtui export RUN -o model.onnx`. The command line never imports torch, so another process does the work."""

from __future__ import annotations

import importlib.util
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click

from segtui.cli.arguments import parse_size
from segtui.config.models import parse_model
from segtui.errors import ExitCode, InputError, SegtuiError, UnavailableError
from segtui.inference.weights import find_weights, is_ultralytics, needs_prompts
from segtui.record.storage.output import clean
from segtui.report.destination import check_destination, open_destination
from segtui.supervise.process import module_command

SMALLEST_SIDE, LARGEST_SIDE = 32, 4096

_ERRORS = {ExitCode.BAD_INPUT.value: InputError, ExitCode.UNAVAILABLE.value: UnavailableError}


def export_model(names: tuple[str, ...], path: Path, size: str | None, overwrite: bool) -> None:
    if len(names) > 1:
        raise InputError("An .onnx file holds one model, and several are named.", "Export them one at a time.")
    sides = () if size is None else _height_and_width(size)
    model = parse_model(names[0])
    if needs_prompts(model):
        raise InputError(f"{model} is a SAM model, which segtui does not export.", "Name a `train` run or checkpoint.")
    if (weights := find_weights(model, None)) and is_ultralytics(weights):
        raise InputError(f"{model} is a YOLO model.", "Export it with ultralytics: `yolo export format=onnx`.")
    check_destination(path, overwrite)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UnavailableError("Exporting a model needs the [onnx] extra.", "Run `pip install 'segtui[onnx]'`.")
    click.echo("Exporting the model and checking it with onnxruntime. This may take a minute.", err=True)
    with tempfile.TemporaryDirectory() as scratch:
        exported = _export(model, draft := Path(scratch, "model.onnx"), sides)
        with draft.open("rb") as source, open_destination(path, overwrite=overwrite) as file:
            shutil.copyfileobj(source, file)
    takes = "{1}x{0} pixels".format(*exported["shape"]) if exported["shape"] else "any size"
    if exported["why_fixed"]:
        takes += f" (choose with --size), as it cannot be exported for any size: {exported['why_fixed']}"
    agreement = f"onnxruntime's probabilities are within {exported['difference']:.1g} of torch's."
    click.echo(clean(f"It takes images of {takes}. {agreement}"), err=True)


def _height_and_width(size: str) -> tuple[int, int]:
    sides = parse_size(size)
    if not sides or not all(SMALLEST_SIDE <= side <= LARGEST_SIDE for side in sides):
        advice = f"Write width by height, such as 640x480, each from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels."
        raise InputError(f'--size "{size}" is not a size for a model.', advice)
    return sides[1], sides[0]


def _export(model: str, draft: Path, sides: tuple[int, ...]) -> dict[str, Any]:
    command = module_command("segtui.inference.onnx_export", model, draft, *sides)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    try:
        answer: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        why = done.stderr.strip().rpartition("\n")[2] or "it may have run out of memory"
        raise SegtuiError(f"The exporter ended with code {done.returncode}: {why}.") from None
    if "error" in answer:
        raise _ERRORS.get(done.returncode, SegtuiError)(answer["error"])
    return answer
