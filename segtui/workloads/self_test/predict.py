"""`predict`: our resizing, tiling and strips against one pass over the whole image."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import SegformerConfig, SegformerForSemanticSegmentation

from segtui.data.circles import Circles
from segtui.data.classes import Class
from segtui.inference.tiling import predict
from segtui.models.precision import autocast
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.encoders import MEAN, STD
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import TransformersNetwork
from segtui.models.semantic.objective import ClassObjective, Place
from segtui.workloads.self_test.session import FP32_ERROR, LEAST_HALF_ERROR, Session, enlivened, error_of

CLASSES = tuple(Class(number, str(number), (0, 0, 0)) for number in range(8))
SCALE = 0.5


def _our_logits(model: SemanticModel, image: np.ndarray) -> tuple[Tensor, np.ndarray]:
    logits = torch.full((len(CLASSES), *image.shape[:2]), torch.nan)

    def keep(place: Place, part: Tensor) -> None:
        logits[:, *place] = part.cpu()

    return logits, predict(model, image, on_outputs=keep).labels


@torch.no_grad()
def _plain_logits(network: Any, image: np.ndarray, device: torch.device, precision: str) -> Tensor:
    pixels = torch.from_numpy(image).to(device).permute(2, 0, 1)[None] / 255
    scaled = functional.interpolate(pixels, scale_factor=SCALE, mode="bilinear", antialias=True)
    with autocast(precision, device):
        logits = network(scaled)
    return functional.interpolate(logits.float(), image.shape[:2], mode="bilinear")[0]


def _compare(session: Session, name: str, model: SemanticModel, plain: Any, image: np.ndarray) -> None:
    session.require_time()
    logits, labels = _our_logits(model, image)
    exact, stock = (_plain_logits(plain, image, session.device, precision) for precision in ("fp32", session.usual))
    error, least = error_of(logits, exact), FP32_ERROR if session.on_cpu else LEAST_HALF_ERROR
    allowed, own_labels = max(least, 2 * error_of(stock, exact)), np.array_equal(labels, logits.max(0).indices)
    message = f"Logits differ from one plain pass in fp32 by {error:.1e} ({allowed:.0e} allowed)."
    session.record(name, error <= allowed and own_labels, message + " The classes are not theirs." * (not own_labels))


def check(session: Session) -> None:
    device, (height, width) = session.device, (384, 512) if session.on_cpu else (1152, 1536)
    image = Circles((height, width), 6, height // 8, 0, seed=0).frame(0)
    config = SegformerConfig(num_labels=len(CLASSES))
    segformer = enlivened(lambda: SegformerForSemanticSegmentation(config))
    network = TransformersNetwork(segformer).to(device).eval()
    model = SemanticModel(Preprocessing(scale=SCALE), network, ClassObjective(CLASSES))
    mean, std = torch.tensor([MEAN, STD], device=device)[..., None, None]

    def stock_network(pixels: Tensor) -> Tensor:
        return functional.interpolate(segformer((pixels - mean) / std).logits, pixels.shape[2:], mode="bilinear")

    _compare(session, "predict", model, stock_network, image)
    # A network that sees only a pixel's neighbours must give the same in tiles as in one piece.
    local = enlivened(lambda: nn.Conv2d(3, len(CLASSES), 3, padding=1)).to(device)
    tiled = SemanticModel(Preprocessing(scale=SCALE, tile=128), local, model.objective)
    _compare(session, "predict in tiles", tiled, local, image)

    def stock() -> object:
        confidence, labels = _plain_logits(stock_network, image, device, session.timed).softmax(0).max(0)
        return confidence.cpu(), labels.cpu()

    precision = session.usual if session.usual == session.timed else f"{session.usual}, stock {session.timed}"
    session.race("predict", f"image of {width}x{height}", lambda: predict(model, image), stock, precision)
