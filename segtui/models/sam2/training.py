"""One training step of SAM2: a prompt per object in, Dice plus cross-entropy on its mask, and Adam."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.losses import DiceCELoss
from transformers import Sam2Model

from segtui.models.precision import autocast, choose_precision
from segtui.models.sam2.first_mask import first_mask_logits

IGNORED = -1.0  # a target pixel that counts neither for nor against the model

_DICE_CE = DiceCELoss(sigmoid=True, squared_pred=True)


def encoder_parameters(model: Sam2Model) -> list[torch.nn.Parameter]:
    """All that an image embedding depends on. Two of the decoder's convolutions are applied before it is returned."""
    parts = (model.vision_encoder, model.mask_decoder.conv_s0, model.mask_decoder.conv_s1)
    return [*(parameter for part in parts for parameter in part.parameters()), model.no_memory_embedding]


def freeze(model: Sam2Model, train: str) -> dict[str, torch.nn.Parameter]:
    """Leaves the mask decoder ("decoder") or everything ("all") trainable, and returns those parameters by name."""
    model.requires_grad_(train == "all")
    model.mask_decoder.requires_grad_(True)
    for parameter in encoder_parameters(model):
        parameter.requires_grad_(train == "all")
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def keep_first_mask(model: Sam2Model) -> None:
    """Stock SAM2 swaps an unsure mask for one of three others. Training leaves those behind, so turn that off."""
    model.mask_decoder.dynamic_multimask_via_stability = False
    model.config.mask_decoder_config.dynamic_multimask_via_stability = False


def mask_logits(model: Sam2Model, images: torch.Tensor | Sequence[torch.Tensor], prompts: torch.Tensor) -> torch.Tensor:
    """Logits [B, P, S/4, S/4] for boxes [B, P, 4] or points [B, P, 2], given in pixels of the S x S input.

    `images` is pixel values [B, 3, S, S], or their embeddings.
    """
    source = {"pixel_values": images} if isinstance(images, torch.Tensor) else {"image_embeddings": list(images)}
    prompt = {"input_boxes": prompts} if prompts.shape[-1] == 4 else {"input_points": prompts[:, :, None]}
    return model(**source, **prompt, multimask_output=False).pred_masks[:, :, 0]


def mask_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The loss of logits [B, 1, H, W] against targets of the same shape: 0 to 1, or IGNORED."""
    # MONAI has no ignore index. A sure "no" against a target of 0 adds nothing to either term.
    return _DICE_CE(logits.float().masked_fill(targets < 0, -100), targets.clamp(min=0))


class TrainingStep:
    """`loss = step(images, prompts, targets)` updates the model once. It never waits for the device."""

    def __init__(self, model: Sam2Model, *, train: str = "decoder", lr: float = 1e-4, precision: str = "auto") -> None:
        self.model = model
        self.device = model.device
        self.precision = choose_precision(precision, self.device)
        self.parameters = freeze(model, train)
        self.optimizer = torch.optim.Adam(self.parameters.values(), lr=lr, fused=self.device.type in ("cuda", "cpu"))
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def encode(self, pixel_values: torch.Tensor) -> list[torch.Tensor]:
        with autocast(self.precision, self.device):
            return self.model.get_image_embeddings(pixel_values)

    def backward(
        self, images: torch.Tensor | Sequence[torch.Tensor], prompts: torch.Tensor, targets: torch.Tensor
    ) -> torch.Tensor:
        """The first half of a step, which changes no weight. Shapes are those of `mask_logits`, with P = 1."""
        if not self.model.training:
            self.model.train()
        self.optimizer.zero_grad()
        predict = mask_logits if isinstance(images, torch.Tensor) else first_mask_logits
        with autocast(self.precision, self.device):
            logits = predict(self.model, images, prompts)
        loss = mask_loss(logits, targets)
        self.scaler.scale(loss).backward()
        return loss.detach()

    def update(self) -> None:
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def __call__(
        self, images: torch.Tensor | Sequence[torch.Tensor], prompts: torch.Tensor, targets: torch.Tensor
    ) -> torch.Tensor:
        loss = self.backward(images, prompts, targets)
        self.update()
        return loss
