"""Detection-guided low-light enhancement: LLEN with DGFF feedback, after the public DGFF project by ShuvroSankar.

A U-Net enhances the image. A frozen detector looks at the result, and what it sees guides a second enhancement.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH = 32
LEARNING_RATE = 1e-4
# For each of the first three decoder stages: the YOLOv8n layer that feeds it, that layer's channels, the stage's
# own, and how many times smaller than the image the stage is.
FEEDBACK_TAPS = ((9, 256, 4 * WIDTH, 8), (6, 128, 2 * WIDTH, 4), (4, 64, WIDTH, 2))


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)


def _conv_norm_relu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs, kernel), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _resize(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, size=tuple(size), mode="bilinear", align_corners=False)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv_norm_relu(width, width, 3), _conv(width, width, 3), nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.body(features))


class DecoderStage(nn.Module):
    def __init__(self, inputs: int, skip: int, width: int, takes_feedback: bool) -> None:
        super().__init__()
        self.merge = _conv_norm_relu(inputs + skip, width, 1)
        self.feedback = _conv(width, width, 1) if takes_feedback else None
        self.block = ResidualBlock(width)

    def forward(self, features: Tensor, skip: Tensor, feedback: Tensor | None) -> Tensor:
        features = self.merge(torch.cat([_resize(features, skip.shape[-2:]), skip], dim=1))
        if feedback is not None and self.feedback is not None:
            features = features + self.feedback(feedback)
        return self.block(features)


class Enhancer(nn.Module):
    """LLEN: a dark image in [0, 1] to a bright one."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(_conv_norm_relu(inputs, width, 3), ResidualBlock(width))
            for inputs, width in ((3, WIDTH), (WIDTH, 2 * WIDTH), (2 * WIDTH, 4 * WIDTH), (4 * WIDTH, 8 * WIDTH))
        )
        self.bottleneck = nn.Sequential(ResidualBlock(8 * WIDTH), ResidualBlock(8 * WIDTH))
        self.decoder = nn.ModuleList(
            [
                DecoderStage(8 * WIDTH, 8 * WIDTH, 4 * WIDTH, takes_feedback=True),
                DecoderStage(4 * WIDTH, 4 * WIDTH, 2 * WIDTH, takes_feedback=True),
                DecoderStage(2 * WIDTH, 2 * WIDTH, WIDTH, takes_feedback=True),
                DecoderStage(WIDTH, WIDTH, WIDTH, takes_feedback=False),
            ]
        )
        self.head = nn.Sequential(_conv(WIDTH, WIDTH, 3), nn.ReLU(inplace=True), nn.Conv2d(WIDTH, 3, 1), nn.Sigmoid())

    def forward(self, image: Tensor, feedback: Sequence[Tensor] = ()) -> Tensor:
        features, skips = image, []
        for stage in self.encoder:
            skips.append(stage(features))
            features = F.max_pool2d(skips[-1], 2)
        features = self.bottleneck(features)
        for index, stage in enumerate(self.decoder):
            features = stage(features, skips.pop(), feedback[index] if index < len(feedback) else None)
        return self.head(features)


class GatedAdapter(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.value = _conv_norm_relu(inputs, outputs, 1)
        self.gate = _conv(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.value(features) * torch.sigmoid(self.gate(features))


class DetectorFeedback(nn.Module):
    """DGFF: what a frozen YOLOv8n backbone sees in an image, shaped for the first three decoder stages."""

    def __init__(self, backbone: nn.Sequential) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False).eval()
        self.adapters = nn.ModuleList(GatedAdapter(channels, width) for _, channels, width, _ in FEEDBACK_TAPS)

    def train(self, mode: bool = True) -> DetectorFeedback:
        super().train(mode)
        self.backbone.eval()  # frozen includes its batch-norm statistics
        return self

    def forward(self, image: Tensor) -> list[Tensor]:
        height, width = image.shape[-2:]
        features, outputs = image, []
        for layer in self.backbone:
            features = layer(features)
            outputs.append(features)
        return [
            adapter(_resize(outputs[layer], (height // shrink, width // shrink)))
            for adapter, (layer, _, _, shrink) in zip(self.adapters, FEEDBACK_TAPS, strict=True)
        ]


class GuidedEnhancer(nn.Module):
    """Both passes. Gradients reach the first pass through the frozen detector."""

    def __init__(self, backbone: nn.Sequential) -> None:
        super().__init__()
        self.enhancer = Enhancer()
        self.feedback = DetectorFeedback(backbone)

    def forward(self, dark: Tensor) -> Tensor:
        return self.enhancer(dark, self.feedback(self.enhancer(dark)))


def make_optimizer(model: GuidedEnhancer) -> torch.optim.Optimizer:
    return torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=LEARNING_RATE)


def train_step(model: GuidedEnhancer, optimizer: torch.optim.Optimizer, dark: Tensor, bright: Tensor) -> Tensor:
    """One optimiser step. Returns the L1 loss, still on the device."""
    optimizer.zero_grad(set_to_none=True)
    loss = F.l1_loss(model(dark), bright)
    loss.backward()
    optimizer.step()
    return loss.detach()
