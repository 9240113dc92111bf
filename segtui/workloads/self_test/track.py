"""`track`: our encoder, memory attention and pruned session against transformers' streaming loop."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtui.data.circles import Circles
from segtui.models.precision import autocast
from segtui.models.sam2.image import stretch
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Tracker, load_sam2_video
from segtui.workloads.self_test.segment import ARCHITECTURE
from segtui.workloads.self_test.session import Session, enlivened
from segtui.workloads.self_test.stock import PlainTracker

Step = Callable[[np.ndarray], object]
# Both paths store their memories in bf16, whose rounding turns the least difference into a larger one.
FP32_ERROR = 5e-3


def _model(session: Session) -> Any:
    model = enlivened(lambda: load_sam2_video(ARCHITECTURE, "random", size=128 if session.on_cpu else 1024))
    with torch.no_grad():  # the object is always there, and rounding never changes which of its masks is the best
        model.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(20)
        model.mask_decoder.iou_prediction_head.proj_out.bias.copy_(torch.tensor([-9.0, 9.0, -9.0, -9.0]))
    return model.to(session.device)


def check(session: Session) -> None:
    stock_model = _model(session)
    size, count = stock_model.image_size, 9 if session.on_cpu else 20  # 7 frames fill the memory, 16 the pointers
    video = Circles((size * 3 // 4, size), 3, size // 10, size / 50, seed=0)
    frames, first = [video.frame(number) for number in range(count)], video.truth(0) == 1

    def start_ours(precision: str) -> tuple[Any, Step]:
        model = copy.deepcopy(stock_model)  # the tracker takes it over
        tracker = Sam2Tracker(model, {1: Prompt(mask=first)}, first.shape, precision)
        return model, lambda frame: tracker.step(stretch(frame, size))

    def start_stock(precision: str) -> tuple[Any, Step]:
        return stock_model, autocast(precision, session.device)(PlainTracker(stock_model, first).step)

    def logits(model: Any, step: Step) -> Tensor:
        found: list[Tensor] = []
        with model.register_forward_hook(lambda _, __, output: found.append(output.pred_masks.float())):
            for frame in frames:
                step(frame)
        return torch.cat(found[1:])  # the first is the prompt itself

    session.compare(
        "track",
        f"The logits of {count} frames",
        lambda precision: logits(*start_ours(precision)),
        lambda precision: logits(*start_stock(precision)),
        FP32_ERROR,
    )

    def with_full_memory(step: Step) -> Callable[[], object]:
        for frame in frames[:7]:
            step(frame)
        later = itertools.cycle(frames[::-1] + frames)
        return lambda: step(next(later))

    ours, stock = start_ours(session.usual)[1], start_stock(session.stock)[1]
    session.race("track", f"frame at {size} px", with_full_memory(ours), with_full_memory(stock))
