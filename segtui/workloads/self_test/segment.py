"""`segment`: SAM2.1 tiny's architecture against its own forward pass, and our mask filter against transformers'."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Sam2Model

from segtui.data.circles import Circles
from segtui.metrics.overlap import mask_iou
from segtui.models.compiler import Compiler
from segtui.models.mask_filter import Grid
from segtui.models.precision import autocast
from segtui.models.sam2.automatic_masks import PLAIN_BATCH, FastSam2Segmenter, set_input_size
from segtui.models.sam2.image import sam2_config
from segtui.workloads.self_test.session import LEAST_HALF_ERROR, Session, enlivened, error_of
from segtui.workloads.self_test.stock import plain_filter, plain_logits, plain_masks

ARCHITECTURE = "facebook/sam2.1-hiera-tiny"
EVERY_MASK = Grid(points_per_side=3, conf=-1)


def _model(session: Session) -> Any:
    model = enlivened(lambda: Sam2Model(sam2_config(ARCHITECTURE)))
    set_input_size(model, 256 if session.on_cpu else 1024)
    return model.to(session.device)


def _picture(session: Session) -> np.ndarray:
    height, width = (180, 320) if session.on_cpu else (1080, 1920)
    return Circles((height, width), 5, height // 8, 0, seed=0).frame(0)


def _joined(batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Logits and predicted IoUs in one tensor, scaled so that an error in either counts alike."""
    logits, scores = (torch.cat(part).float() for part in zip(*batches, strict=True))
    return torch.cat([logits.flatten() / logits[0].numel() ** 0.5, scores])


@torch.inference_mode()
def check(session: Session) -> None:
    model, image, device = _model(session), _picture(session), session.device
    batch = PLAIN_BATCH["cpu" if session.on_cpu else "accelerator"]

    def ours(precision: str) -> Tensor:
        return _joined(FastSam2Segmenter(model, EVERY_MASK, precision).logits(image, EVERY_MASK))

    def plain(precision: str) -> Tensor:
        with autocast(precision, device):
            return _joined(plain_logits(model, image, EVERY_MASK, batch))

    session.compare("segment", "Logits and scores", ours, plain)
    _check_filter(session, FastSam2Segmenter(model, Grid()), image.shape[:2], "segment's mask filter")

    # About half of a real model's masks pass `conf`. These are noise, so each is measured and none is kept.
    scores = torch.cat([scores for _, scores in FastSam2Segmenter(model, EVERY_MASK).logits(image, EVERY_MASK)])
    grid = Grid(points_per_side=6 if session.on_cpu else 32, conf=float(scores.median()), stability=2)
    segmenter = FastSam2Segmenter(model, grid, session.timed)

    def stock() -> None:
        with autocast(session.timed, device):
            plain_masks(model, image, grid, batch)

    session.race(
        "segment",
        f"{grid.points_per_side**2:,} points at {segmenter.size} px",
        lambda: segmenter(image),
        stock,
        session.timed,
    )


def _discs(device: torch.device) -> tuple[Tensor, Tensor]:
    """Logits and scores of 48 discs, of which some are unstable and some hide others. Random weights give noise."""
    random = torch.Generator().manual_seed(0)
    x, y, radius, slope, score = torch.rand(5, 48, 1, 1, generator=random)
    places = torch.linspace(0, 1, 64)
    logits = (0.15 + 0.3 * radius - torch.hypot(places - x, places[:, None] - y)) * 600 * slope
    return logits.to(device), (0.9 + score.flatten() / 10).to(device)


def _check_filter(session: Session, segmenter: FastSam2Segmenter, shape: tuple[int, ...], name: str) -> None:
    batches = [_discs(session.device)]
    found = segmenter.keep(batches, shape, segmenter.grid)
    expected, _ = plain_filter(batches, shape, segmenter.grid)
    least = min((mask_iou(one.mask.to_array(), other) for one, other in zip(found, expected, strict=False)), default=0)
    session.record(
        name,
        len(found) == len(expected) and least >= 0.999,
        f"It keeps {len(found)} of 48 masks and transformers {len(expected)}, with an IoU of {least:.4f} or more.",
    )


def check_compiled(session: Session) -> None:
    model, image = _model(session), _picture(session)
    segmenter = FastSam2Segmenter(model, Grid(), session.usual)
    with Compiler("reduce-overhead", session.device, session.job.cache / "inductor") as compiler:
        segmenter.compile(compiler)
        with torch.inference_mode():
            compiled, eager, exact = (
                _joined(each.logits(image, EVERY_MASK))
                for each in (segmenter, FastSam2Segmenter(model, Grid(), session.usual), segmenter.in_fp32())
            )
            error, eager_error, account = error_of(compiled, exact), error_of(eager, exact), compiler.account()
            session.record(
                "segment compiled",
                error <= max(LEAST_HALF_ERROR, 2 * eager_error) and not account["fell_back"],
                f"Logits and scores differ from fp32 by {error:.2%}, and uncompiled by {eager_error:.2%}. "
                f"Parts that torch gave up on: {', '.join(account['fell_back']) or 'none'}.",
            )
            _check_filter(session, segmenter, image.shape[:2], "segment's mask filter, compiled")
