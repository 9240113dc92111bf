"""The two transposed convolutions of SAM2's mask decoder as matrix products, on factored image tokens.

Pixels stay in their 2 x 2 blocks until the very end. This is the only part of the decoder that runs in 16 bits, by
casts and not by autocast, which would widen its largest tensors again for LayerNorm.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segtui.internals.torch import mark_dynamic
from segtui.models.sam2.factored_tokens import FactoredTokens, SharedFactors


class Upscaler:
    """The weights, in `dtype`. It outlives an image, so `forward` can be compiled."""

    def __init__(self, decoder: Any, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self.first, self._second = _as_matrix(decoder.upscale_conv1), _as_matrix(decoder.upscale_conv2).to(dtype)
        self.biases = decoder.upscale_conv1.bias[:, None, None], decoder.upscale_conv2.bias[:, None, None]
        norm = decoder.upscale_layer_norm
        self._norm = norm.normalized_shape, norm.weight.detach().to(dtype), norm.bias.detach().to(dtype), norm.eps

    def forward(
        self, base: Tensor, middle: Tensor, fine: Tensor, mix: Tensor, basis: Tensor, scale: Tensor, filters: Tensor
    ) -> Tensor:
        """The logits [B, K, 16 N] of N image tokens."""
        x = torch.baddbmm(base, mix.mT, basis)
        torch.addcmul(middle, x, scale[:, :, None], out=x)
        x = F.gelu(F.layer_norm(x.unflatten(2, (4, -1)), *self._norm))
        x = F.gelu((x @ self._second).add_(fine))
        return filters @ x.view(len(filters), -1, filters.shape[2]).mT

    def for_image(
        self, shared: SharedFactors, middle: Tensor, fine: Tensor, pixels: int
    ) -> Callable[[FactoredTokens, Tensor, Tensor], Tensor]:
        """A function from the tokens of B prompts, their filters [B, K, channels] and the places in B x K of those
        that are wanted, to a mask [4h, 4w] for each. It takes `pixels` image tokens at a time.
        """
        height, width = middle.shape[1] // 2, middle.shape[2] // 2
        base = shared.base @ self.first
        middle = (middle + self.biases[0]).reshape(-1, height, 2, width, 2)
        middle = middle.permute(1, 3, 2, 4, 0).reshape(base.shape) + shared.bias @ self.first
        fine = (fine + self.biases[1]).reshape(-1, height, 2, 2, width, 2, 2)
        fine = fine.permute(1, 4, 2, 5, 3, 6, 0).reshape(len(base), 4, -1)
        bases, middles, fines = (x.to(self.dtype).split(pixels) for x in (base, middle, fine))
        tiles = list(zip(bases, middles, fines, strict=True))
        order = torch.arange(16 * len(base), device=base.device).view(height, width, 2, 2, 2, 2)
        order = order.permute(0, 2, 4, 1, 3, 5).flatten()

        def logits(image: FactoredTokens, filters: Tensor, wanted: Tensor) -> Tensor:
            assert image.basis is not None and image.scale is not None
            mix, basis, scale, filters = (
                x.to(self.dtype) for x in (image.mix, image.basis @ self.first, image.scale, filters)
            )
            parts = []
            for tile, some_mix, some_scale in zip(tiles, mix.split(pixels, 2), scale.split(pixels, 1), strict=True):
                of_prompts = some_mix, basis, some_scale, filters
                for varying in of_prompts:
                    mark_dynamic(varying, 0)
                parts.append(self.forward(*tile, *of_prompts))
            blocks = torch.cat(parts, dim=2).flatten(0, 1)[wanted]
            return blocks.gather(1, order.expand_as(blocks)).view(-1, 4 * height, 4 * width)

        return logits


def _as_matrix(convolution: nn.ConvTranspose2d) -> Tensor:
    """A 2 x 2 transposed convolution of stride 2 as [in, (row, column, out)]."""
    return convolution.weight.detach().permute(0, 2, 3, 1).flatten(1)
