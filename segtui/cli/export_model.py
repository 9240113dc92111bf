"""`segtui export RUN -o model.onnx`. The command line never imports torch, so another process does the work."""

from __future__ import annotations

import importlib.util
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click

from segtui.config.models import parse_model
from segtui.errors import ExitCode, InputError, SegtuiError, UnavailableError
from segtui.inference.weights import find_weights, is_ultralytics, needs_prompts
from segtui.record.storage.output import clean
from segtui.report.destination import check_destination, open_destination
from segtui.supervise.process import module_command

SMALLEST_SIDE, LARGEST_SIDE = 32, 4096

_TOWARDS = (("left", "right"), ("back", "front"), ("feet", "head"))
_ERRORS = {ExitCode.BAD_INPUT.value: InputError, ExitCode.UNAVAILABLE.value: UnavailableError}


def export_model(names: tuple[str, ...], path: Path, size: str | None, overwrite: bool) -> None:
    if len(names) > 1:
        raise InputError("An .onnx file holds one model, and several are named.", "Export them one at a time.")
    sides = () if size is None else _sides(size)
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
    shape, grid = exported["shape"], exported["grid"]
    takes = f"{'x'.join(map(str, shape[::-1]))} {'voxels' if grid else 'pixels'}" if shape else "any size"
    if exported["why_fixed"]:
        takes += f" (choose with --size), as it cannot be exported for any size: {exported['why_fixed']}"
    agreement = f"onnxruntime's probabilities are within {exported['difference']:.1g} of torch's."
    takes = f"volumes of {takes}. {_layout(grid)}" if grid else f"images of {takes}"
    click.echo(clean(f"It takes {takes}. {agreement}"), err=True)


def _layout(grid: dict[str, Any]) -> str:
    text = "Give them as [batch, depth, height, width, bands]"
    if grid["directions"]:
        nearest = (max(zip(map(abs, one), one, _TOWARDS, strict=True)) for one in grid["directions"])
        text += ", running towards the {}, the {} and the {}".format(*(ends[part > 0] for _, part, ends in nearest))
    if grid["spacing"]:
        text += ", in steps of {:.4g}, {:.4g} and {:.4g} mm".format(*grid["spacing"])
    return text


def _sides(size: str) -> tuple[int, ...]:
    """With the width last."""
    parts = [part.strip() for part in re.split("[x×,]", size.lower())]
    sides = tuple(int(part) if re.fullmatch("[0-9]{1,9}", part) else 0 for part in reversed(parts))
    smallest = 1 if len(sides) == 3 else SMALLEST_SIDE
    if len(sides) not in (2, 3) or not all(smallest <= side <= LARGEST_SIDE for side in sides):
        advice = f"Write width by height, such as 640x480, each from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels."
        raise InputError(
            f'--size "{size}" is not a size for a model.', f"{advice} For volumes add the depth: 96x96x40."
        )
    return sides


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
