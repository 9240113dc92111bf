"""A whole semantic model as one ONNX file. `segtui export` runs this module in a process of its own.

Arguments: the model, the file to write, and perhaps fixed sides, the width last. The last line printed is JSON.
"""

from __future__ import annotations

import json
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import segtui
from segtui.data.formats.class_files import classes_to_json
from segtui.data.volume import MOST_VOXELS, Grid
from segtui.errors import InputError, SegtuiError, first_line
from segtui.inference.onnx_graph import Whole
from segtui.inference.tiling import predict
from segtui.models.semantic.loading import load_semantic
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place

MOST_DIFFERENCE = 0.02  # between probabilities. Frozen features are rounded to 16 bits, not always the same way.
TRACED_SHAPE, CHECKED_SHAPES = (203, 277), ((256, 256), (331, 190))
TRACED_VOLUME, CHECKED_VOLUMES = (37, 70, 85), ((6, 64, 96), (35, 75, 41))  # in the network's voxels
TRACED_WINDOWS, CHECKED_WINDOWS = (2.1, 2.9, 3.6), ((0.5, 1.2, 1), (1.3, 0.7, 1.9))  # in lengths of a window
FIXED_SHAPE, FIXED_VOLUME = (512, 512), (32, 256, 256)

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Exported:
    shape: Shape | None  # the one size of image that it takes, if it does not take any
    difference: float  # the largest between its probabilities and those of `predict`
    why_fixed: str | None = None


def export_onnx(model: SemanticModel, path: Path, shape: Shape | None = None) -> Exported:
    """Without a `shape` it takes any size, if the architecture can be exported so."""
    why_fixed, fixed = None, FIXED_VOLUME if model.preprocessing.grid else FIXED_SHAPE
    if shape and (len(shape) != len(fixed) or math.prod(shape) > MOST_VOXELS):
        wanted = "three sides, with up to a billion voxels" if model.preprocessing.grid else "two sides"
        raise InputError(f"For this model --size must have {wanted}, such as {'x'.join(map(str, fixed[::-1]))}.")
    if shape is None:
        try:
            return Exported(None, _write_and_check(model, path, None))
        except Exception as error:  # the exporter and onnxruntime each raise their own
            shape, why_fixed = fixed, _reason(error)
    try:
        return Exported(shape, _write_and_check(model, path, shape), why_fixed)
    except Exception as error:
        advice = "Use the checkpoint through `segtui.load_model`, or train another architecture."
        raise SegtuiError(f"This model cannot be exported to ONNX: {_reason(error)}.", advice) from None


def _write_and_check(model: SemanticModel, path: Path, shape: Shape | None) -> float:
    import onnx
    import onnxruntime

    intensity, grid = model.preprocessing.intensity, model.preprocessing.grid
    traced, *checked = [shape, shape] if shape else _test_shapes(grid)
    free = dict(enumerate(["batch", *([] if shape else ["depth", "height", "width"][-len(traced) :])]))
    example = np.zeros((2, *traced, intensity.source_bands), np.float32 if intensity.takes_deep else np.uint8)
    program = torch.onnx.export(
        Whole(model).to(memory_format=torch.contiguous_format).eval(),
        (torch.from_numpy(example),),
        input_names=["image"],
        output_names=list(model.objective.graph_outputs),
        dynamic_shapes=(free,),
        custom_translation_table={round: _round},
        dynamo=True,
        verbose=False,
    )
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
        # torch leaves pixels beyond the border out of an antialiased mean, and ONNX does so only if told.
        if node.op_type == "Resize" and any(one.name == "antialias" and one.i for one in node.attribute):
            others = [one for one in node.attribute if one.name != "exclude_outside"]
            del node.attribute[:]
            node.attribute.extend([*others, onnx.helper.make_attribute("exclude_outside", 1)])
    facts = {"classes": json.dumps(classes_to_json(model.objective.classes)), "segtui": segtui.__version__}
    onnx.helper.set_model_props(graph, facts | ({"grid": json.dumps(grid.to_json())} if grid else {}))
    path.write_bytes(graph.SerializeToString())

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return max(_difference(model, session, _test_image(model, one).astype(example.dtype)) for one in checked)


def _round(size: Any, digits: None = None) -> Any:
    """The exporter has no translation of Python's `round`. ONNX's also takes a half to the even number."""
    from onnxscript import INT64, opset18

    return opset18.Cast(opset18.Round(size), to=INT64.dtype)


def _test_shapes(grid: Grid | None) -> list[Shape]:
    """One to trace, and then those to check. Those are held in memory, so they make up for only so much shrinking."""
    if grid is None:
        return [TRACED_SHAPE, *CHECKED_SHAPES]
    traced, *checked = (
        np.multiply([TRACED_WINDOWS, *CHECKED_WINDOWS], grid.window)
        if grid.window
        else [TRACED_VOLUME, *CHECKED_VOLUMES]
    )
    sides = [np.divide(traced, grid.scales), *np.divide(checked, np.maximum(grid.scales, 0.4))]
    return [tuple(map(math.ceil, one)) for one in sides]


def _test_image(model: SemanticModel, shape: Shape) -> np.ndarray:
    """Blotches with some grain, across the range of values that the model learnt from."""
    intensity, generator = model.preprocessing.intensity, torch.Generator().manual_seed(0)
    coarse = torch.rand(1, intensity.source_bands, *(4, 5, 6)[-len(shape) :], generator=generator)
    mode = "bilinear" if len(shape) == 2 else "trilinear"
    shares = 0.9 * functional.interpolate(coarse, shape, mode=mode)[0].movedim(0, -1)
    shares += 0.1 * torch.rand(shares.shape, generator=generator)
    low, high = np.zeros(intensity.source_bands), np.ones(intensity.source_bands)
    low[list(intensity.bands)] = intensity.low
    high[list(intensity.bands)] = np.where(intensity.each or False, 255, intensity.high)
    return np.ascontiguousarray(low + shares.numpy() * (high - low))


def _difference(model: SemanticModel, session: Any, image: np.ndarray) -> float:
    labels, *others = (output[0] for output in session.run(None, {"image": image[None]}))
    probabilities = np.concatenate(others)  # with the cues of objects
    expected = np.empty_like(probabilities)

    def keep(place: Place, outputs: Tensor) -> None:
        expected[:, *place] = torch.cat(model.objective.decode_in_graph(outputs[None])[1:], 1)[0].numpy()

    steps = model.preprocessing
    whole = replace(steps, tile=max(steps.scaled_shape(image.shape[:-1])) + steps.tile)
    untiled = replace(model, preprocessing=whole, precision="fp32")
    ours, ranked = predict(untiled, image, on_outputs=keep).labels, np.sort(expected[: len(others[0])], 0)
    difference = float(np.abs(probabilities - expected).max())
    if not difference <= MOST_DIFFERENCE or (labels != ours)[ranked[-1] - ranked[-2] > 2 * MOST_DIFFERENCE].any():
        raise ValueError(f"onnxruntime gives other masks than torch, with probabilities up to {difference:.3f} apart")
    return difference


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:  # the exporter's own message is a page of general advice
        error = error.__cause__
    return first_line(error)[:300].rstrip(".")


def main(model: str, path: str, *sides: str) -> int:
    try:
        loaded = load_semantic(model)
        exported, grid = export_onnx(loaded, Path(path), tuple(map(int, sides)) or None), loaded.preprocessing.grid
    except SegtuiError as error:
        print(json.dumps({"error": str(error)}))
        return error.exit_code
    print(json.dumps({**vars(exported), "grid": grid and grid.to_json()}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
