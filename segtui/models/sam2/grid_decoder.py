"""SAM2's mask decoder for many one-point prompts on one image: the logits of `Sam2Model`, for far less work.

The image tokens stay factored (see `factored_tokens`), the predicted IoU is read before anything else of the last
attention, and only the masks that it passes are upscaled.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segtui.models.sam2.factored_tokens import FactoredTokens, Projection, Scratch, SharedFactors, Update

IOU_TOKEN = slice(1, 2)
# After the object score and the IoU comes the single-mask token, which a grid does not use.
FIRST_MASK_TOKEN = 3


@dataclass(frozen=True)
class Chunks:
    prompts: int  # through the transformer at once
    upscaled: int  # through the transposed convolutions at once
    pixels: int  # of the image embedding, likewise


CPU_CHUNKS = Chunks(prompts=32, upscaled=4, pixels=256)
GPU_CHUNKS = Chunks(prompts=128, upscaled=32, pixels=1 << 20)


@dataclass(frozen=True)
class _Layer:
    keys: Projection
    values: Projection
    queries: Projection
    update: Update


class GridDecoder:
    """The decoder of `model` on one image's `embeddings`, as `get_image_embeddings` gives them."""

    def __init__(self, model: Any, embeddings: list[Tensor], chunks: Chunks | None = None) -> None:
        fine, middle, coarse = (level[0] for level in embeddings)
        self._model, self._decoder = model, model.mask_decoder
        self._chunks = chunks or (CPU_CHUNKS if coarse.device.type == "cpu" else GPU_CHUNKS)
        self._scratch = Scratch(coarse)
        self._shape = coarse.shape[1:]
        self._heads = self._decoder.config.num_attention_heads
        shared = SharedFactors(
            coarse.flatten(1).T + model.prompt_encoder.no_mask_embed.weight,
            model.get_image_wide_positional_embeddings()[0].flatten(1).T,
            self._heads,
        )
        self._layers = [
            _Layer(
                shared.project(block.cross_attn_token_to_image.k_proj, with_position=True),
                shared.project(block.cross_attn_token_to_image.v_proj, with_position=False),
                shared.project(block.cross_attn_image_to_token.q_proj, with_position=True),
                shared.advance(block.cross_attn_image_to_token.o_proj, block.layer_norm4),
            )
            for block in self._decoder.transformer.layers
        ]
        final = self._decoder.transformer.final_attn_token_to_image
        self._final = (
            shared.project(final.k_proj, with_position=True),
            shared.project(final.v_proj, with_position=False),
        )
        self._upscaler = _Upscaler(self._decoder, shared, middle, fine, self._chunks.pixels, self._scratch)

    def masks(self, points: Tensor, conf: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of logits [K, 4h, 4w] and predicted IoUs [K] above `conf`, in the order of `points` [P, 2]."""
        for chunk in points.split(self._chunks.prompts):
            prompts = self._prompts(chunk)
            tokens, image = self._transform(prompts)
            scores = self._decoder.iou_prediction_head(self._finish(tokens, prompts, image, IOU_TOKEN))[:, 0, 1:]
            passed = scores > conf
            rows = passed.any(1).nonzero()[:, 0]
            if not len(rows):
                continue
            for group in rows.split(self._chunks.upscaled):
                logits = self._upscale(tokens[group], prompts[group], image.select(group), passed[group])
                yield logits, scores[group][passed[group]]

    def _prompts(self, points: Tensor) -> Tensor:
        labels = torch.ones(1, len(points), 1, dtype=torch.int, device=points.device)
        sparse, _ = self._model.prompt_encoder(points[None, :, None], labels, None, None)
        decoder = self._decoder
        outputs = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        return torch.cat([outputs.expand(len(points), -1, -1), sparse[0]], dim=1)

    def _transform(self, prompts: Tensor) -> tuple[Tensor, FactoredTokens]:
        count, length, _ = prompts.shape
        room = self._scratch("mix", len(self._layers), self._heads, length, count, self._shape.numel())
        tokens, image = prompts, FactoredTokens(room, self._scratch)
        for block, layer in zip(self._decoder.transformer.layers, self._layers, strict=True):
            plain = tokens[None]
            if block.skip_first_layer_pe:
                tokens = block.self_attn(plain, plain, plain)[0][0]
            else:
                placed = plain + prompts
                tokens = tokens + block.self_attn(placed, placed, plain)[0][0]
            tokens = block.layer_norm1(tokens)
            read = self._read(block.cross_attn_token_to_image, tokens + prompts, image, layer.keys, layer.values)
            tokens = block.layer_norm2(tokens + read)
            tokens = block.layer_norm3(tokens + block.mlp(tokens))
            write = block.cross_attn_image_to_token
            keys = self._split(write.k_proj(tokens + prompts)) * write.scaling
            image = image.written(layer.queries, keys, self._split(write.v_proj(tokens)), layer.update)
        return tokens, image

    def _finish(self, tokens: Tensor, prompts: Tensor, image: FactoredTokens, which: slice) -> Tensor:
        """The last attention, in which tokens no longer see each other, for only the tokens that are needed."""
        transformer, tokens = self._decoder.transformer, tokens[:, which]
        read = self._read(transformer.final_attn_token_to_image, tokens + prompts[:, which], image, *self._final)
        return transformer.layer_norm_final_attn(tokens + read)

    def _upscale(self, tokens: Tensor, prompts: Tensor, image: FactoredTokens, passed: Tensor) -> Tensor:
        networks = self._decoder.output_hypernetworks_mlps[1:]
        finished = self._finish(tokens, prompts, image, slice(FIRST_MASK_TOKEN, FIRST_MASK_TOKEN + len(networks)))
        filters = torch.stack([network(finished[:, i]) for i, network in enumerate(networks)], dim=1)
        return self._upscaler.logits(image, filters, passed)

    def _read(
        self, attention: Any, tokens: Tensor, image: FactoredTokens, keys: Projection, values: Projection
    ) -> Tensor:
        queries = self._split(attention.q_proj(tokens)) * attention.scaling
        return attention.o_proj(image.read(queries, keys, values).flatten(2))

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self._heads, -1))


class _Upscaler:
    """Both transposed convolutions as matrix products. Pixels stay in their 2 x 2 blocks until the very end."""

    def __init__(
        self, decoder: Any, shared: SharedFactors, middle: Tensor, fine: Tensor, pixels: int, scratch: Scratch
    ) -> None:
        self._norm = decoder.upscale_layer_norm
        self._pixels, self._scratch = pixels, scratch
        self._height, self._width = middle.shape[1] // 2, middle.shape[2] // 2
        self._first, self._second = _as_matrix(decoder.upscale_conv1), _as_matrix(decoder.upscale_conv2)
        self._base = shared.base @ self._first
        middle = (middle + decoder.upscale_conv1.bias[:, None, None]).reshape(-1, self._height, 2, self._width, 2)
        self._middle = middle.permute(1, 3, 2, 4, 0).reshape(self._base.shape) + shared.bias @ self._first
        fine = (fine + decoder.upscale_conv2.bias[:, None, None]).reshape(-1, self._height, 2, 2, self._width, 2, 2)
        self._fine = fine.permute(1, 4, 2, 5, 3, 6, 0).reshape(len(self._base), 4, -1)
        order = torch.arange(16 * len(self._base), device=fine.device).view(self._height, self._width, 2, 2, 2, 2)
        self._order = order.permute(0, 2, 4, 1, 3, 5).flatten()

    def logits(self, image: FactoredTokens, filters: Tensor, wanted: Tensor) -> Tensor:
        """A mask [4h, 4w] for each of the `filters` [B, K, channels] that is `wanted` [B, K]."""
        assert image.basis is not None and image.scale is not None
        count, _, channels = filters.shape
        basis, mix, norm = image.basis @ self._first, image.mix, self._norm
        parts = []
        for start in range(0, len(self._base), self._pixels):
            tile = slice(start, start + self._pixels)
            x = torch.baddbmm(self._base[tile], mix[..., tile].mT, basis)
            torch.addcmul(self._middle[tile], x, image.scale[:, tile, None], out=x)
            x = F.gelu(F.layer_norm(x.unflatten(2, (4, -1)), norm.normalized_shape, norm.weight, norm.bias, norm.eps))
            x = F.gelu((x @ self._second).add_(self._fine[tile]))
            parts.append(filters @ x.view(count, -1, channels).mT)
        blocks = torch.cat(parts, dim=2)[wanted]
        return blocks.gather(1, self._order.expand_as(blocks)).view(-1, 4 * self._height, 4 * self._width)


def _as_matrix(convolution: nn.ConvTranspose2d) -> Tensor:
    """A 2 x 2 transposed convolution of stride 2 as [in, (row, column, out)]."""
    return convolution.weight.permute(0, 2, 3, 1).flatten(1)
