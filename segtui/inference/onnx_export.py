"""A whole semantic model as one ONNX file. `segtui export` runs this module in a process of its own.

Arguments: the model, the file to write, and perhaps a fixed height and width. The last line printed is JSON.
"""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import segtui
from segtui.data.formats.class_files import classes_to_json
from segtui.errors import SegtuiError, first_line
from segtui.inference.tiling import predict
from segtui.models.semantic.loading import load_semantic
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place

MOST_DIFFERENCE = 0.02  # between probabilities. Frozen features are rounded to 16 bits, not always the same way.
TRACED_SHAPE, CHECKED_SHAPES = (203, 277), ((256, 256), (331, 190))
FIXED_SHAPE = (512, 512)


class Whole(nn.Module):
    """From pixels as their file holds them, [batch, height, width, bands], to class ids and probabilities.

    `Tiles` reads strips with numpy, which cannot be traced, so each export is checked against what it gives.
    """

    def __init__(self, model: SemanticModel) -> None:
        super().__init__()
        self.network, self._preprocessing, self._objective = model.network, model.preprocessing, model.objective

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        steps, intensity = self._preprocessing, self._preprocessing.intensity
        low, high = torch.tensor([intensity.low, intensity.high], dtype=torch.float32)
        values = (image.float().index_select(3, torch.tensor(intensity.bands)) - low) / (high - low)
        pixels = values.masked_fill(values.isnan(), 0).clamp(0, 1).permute(0, 3, 1, 2)
        to_own_size = bool(steps.size or steps.shortest or steps.side)
        if steps.scale == 1 and not to_own_size:
            return self._objective.decode_in_graph(self.network(pixels))
        shape, mode = pixels.shape[2:], "bicubic" if steps.cubic else "bilinear"
        scaled = functional.interpolate(pixels, steps.scaled_shape(shape), mode=mode, antialias=True)
        outputs = self.network(scaled.clamp(0, 1))
        # Antialiasing matters only where the outputs shrink, which with a fixed scale is known beforehand.
        outputs = functional.interpolate(outputs, shape, mode="bilinear", antialias=steps.scale > 1 or to_own_size)
        return self._objective.decode_in_graph(outputs)


@dataclass(frozen=True)
class Exported:
    shape: tuple[int, int] | None  # the one size of image that it takes, if it does not take any
    difference: float  # the largest between its probabilities and those of `predict`
    why_fixed: str | None = None


def export_onnx(model: SemanticModel, path: Path, shape: tuple[int, int] | None = None) -> Exported:
    """Without a `shape` it takes any size, if the architecture can be exported so."""
    why_fixed = None
    if shape is None:
        try:
            return Exported(None, _write_and_check(model, path, None))
        except Exception as error:  # the exporter and onnxruntime each raise their own
            shape, why_fixed = FIXED_SHAPE, _reason(error)
    try:
        return Exported(shape, _write_and_check(model, path, shape), why_fixed)
    except Exception as error:
        advice = "Use the checkpoint through `segtui.load_model`, or train another architecture."
        raise SegtuiError(f"This model cannot be exported to ONNX: {_reason(error)}.", advice) from None


def _write_and_check(model: SemanticModel, path: Path, shape: tuple[int, int] | None) -> float:
    import onnx
    import onnxruntime

    free = {0: "batch"} if shape else {0: "batch", 1: "height", 2: "width"}
    program = torch.onnx.export(
        Whole(model).to(memory_format=torch.contiguous_format).eval(),
        (torch.from_numpy(np.stack([_test_image(model, shape or TRACED_SHAPE)] * 2)),),
        input_names=["image"],
        output_names=["labels", "probabilities"],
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
    onnx.helper.set_model_props(graph, facts)
    path.write_bytes(graph.SerializeToString())

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return max(_difference(model, session, _test_image(model, one)) for one in ([shape] if shape else CHECKED_SHAPES))


def _round(size: Any, digits: None = None) -> Any:
    """The exporter has no translation of Python's `round`. ONNX's also takes a half to the even number."""
    from onnxscript import INT64, opset18

    return opset18.Cast(opset18.Round(size), to=INT64.dtype)


def _test_image(model: SemanticModel, shape: tuple[int, int]) -> np.ndarray:
    """Blotches with some grain, across the range of values that the model learnt from."""
    intensity, generator = model.preprocessing.intensity, torch.Generator().manual_seed(0)
    coarse = torch.rand(1, intensity.source_bands, 5, 6, generator=generator)
    shares = 0.9 * functional.interpolate(coarse, shape, mode="bilinear")[0].permute(1, 2, 0)
    shares += 0.1 * torch.rand(shares.shape, generator=generator)
    low, high = np.zeros(intensity.source_bands), np.ones(intensity.source_bands)
    low[list(intensity.bands)], high[list(intensity.bands)] = intensity.low, intensity.high
    return (low + shares.numpy() * (high - low)).astype(np.float32 if intensity.deep else np.uint8, order="C")


def _difference(model: SemanticModel, session: Any, image: np.ndarray) -> float:
    labels, probabilities = (output[0] for output in session.run(None, {"image": image[None]}))
    expected = np.empty_like(probabilities)

    def keep(place: Place, outputs: Tensor) -> None:
        expected[:, *place] = model.objective.decode_in_graph(outputs[None])[1][0].numpy()

    steps = model.preprocessing
    untiled = replace(model, preprocessing=replace(steps, tile=max(steps.scaled_shape(image.shape[:2])) + steps.tile))
    ours, ranked = predict(untiled, image, on_outputs=keep).labels, np.sort(expected, 0)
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
        exported = export_onnx(load_semantic(model), Path(path), (int(sides[0]), int(sides[1])) if sides else None)
    except SegtuiError as error:
        print(json.dumps({"error": str(error)}))
        return error.exit_code
    print(json.dumps(vars(exported)))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
