"""`track`: our encoder, memory attention and pruned session against transformers' streaming loop."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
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

    steps: dict[str, Step] = {}  # the latest of each path, whose memory is full

    def logits(path: str, model: Any, step: Step) -> Tensor:
        found: list[Tensor] = []
        with model.register_forward_hook(lambda _, __, output: found.append(output.pred_masks.float())):
            for frame in frames:
                step(frame)
        steps[path] = step
        return torch.cat(found[1:])  # the first is the prompt itself

    def ours(precision: str) -> Tensor:
        model = copy.deepcopy(stock_model)  # the tracker takes it over
        tracker = Sam2Tracker(model, {1: Prompt(mask=first)}, first.shape, precision)
        return logits("ours", model, lambda frame: tracker.step(stretch(frame, size)))

    def plain(precision: str) -> Tensor:
        return logits("stock", stock_model, autocast(precision, session.device)(PlainTracker(stock_model, first).step))

    session.compare("track", f"The logits of {count} frames", ours, plain, FP32_ERROR)
    our_step, stock_step = (partial(steps[path], frames[-1]) for path in ("ours", "stock"))
    session.race("track", f"frame at {size} px", our_step, stock_step, session.timed)
