"""SAM2's mask decoder for many one-point prompts on one image: the logits of `Sam2Model`, for far less work.

The image tokens stay factored (see `factored_tokens`), the predicted IoU is read before anything else of the last
attention, and only the masks that it passes are upscaled. The transformer always runs in fp32: it takes LayerNorm's
variance from a sum of large terms that cancel, and its predicted IoU decides which masks there are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from segtui.models.sam2.factored_tokens import FactoredTokens, Projection, Scratch, SharedFactors, Update
from segtui.models.sam2.upscaler import Upscaler

IOU_TOKEN = slice(1, 2)
# After the object score and the IoU comes the single-mask token, which a grid does not use.
FIRST_MASK_TOKEN = 3


@dataclass(frozen=True)
class Chunks:
    prompts: int  # through the transformer at once
    upscaled: int  # through the transposed convolutions at once
    pixels: int  # of the image embedding, likewise


CPU_CHUNKS = Chunks(prompts=32, upscaled=4, pixels=256)
# The host waits for the device once for each chunk of prompts. A prompt takes about 4 MiB.
GPU_CHUNKS = Chunks(prompts=256, upscaled=64, pixels=1 << 20)
LARGE_GPU_CHUNKS = Chunks(prompts=1024, upscaled=128, pixels=1 << 20)
LARGE_GPU_BYTES = 20e9
USUAL_TOKENS = 64 * 64


def _chunks_for(device: torch.device, tokens: int) -> Chunks:
    if device.type == "cpu":
        return CPU_CHUNKS
    large = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory >= LARGE_GPU_BYTES
    chunks, larger = LARGE_GPU_CHUNKS if large else GPU_CHUNKS, -(-tokens // USUAL_TOKENS)
    return replace(chunks, prompts=max(chunks.prompts // larger, 1), upscaled=max(chunks.upscaled // larger, 1))


def _true_places(flags: Tensor, count: int) -> Tensor:
    """`nonzero` of the flattened flags, for which a GPU need not be waited for, as the count is known."""
    return (~flags).flatten().byte().argsort(stable=True)[:count]


@dataclass(frozen=True)
class _Layer:
    keys: Projection
    values: Projection
    queries: Projection
    update: Update


class GridDecoder:
    """The decoder of `model` on one image's `embeddings`, as `get_image_embeddings` gives them."""

    def __init__(
        self, model: Any, embeddings: list[Tensor], chunks: Chunks | None = None, upscaler: Upscaler | None = None
    ) -> None:
        fine, middle, coarse = (level[0] for level in embeddings)
        self._model, self._decoder = model, model.mask_decoder
        self._chunks = chunks or _chunks_for(coarse.device, coarse[0].numel())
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
        self._logits = (upscaler or Upscaler(self._decoder)).for_image(shared, middle, fine, self._chunks.pixels)

    def masks(self, points: Tensor, conf: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of logits [K, 4h, 4w] and predicted IoUs [K] above `conf`, in the order of `points` [P, 2]."""
        for chunk in points.split(self._chunks.prompts):
            prompts = self._prompts(chunk)
            tokens, image = self._transform(prompts)
            scores = self._decoder.iou_prediction_head(self._finish(tokens, prompts, image, IOU_TOKEN))[:, 0, 1:]
            passed = scores > conf
            counts = [count for count in passed.sum(1).tolist() if count]
            rows, step = _true_places(passed.any(1), len(counts)), self._chunks.upscaled
            for start in range(0, len(counts), step):
                group = rows[start : start + step]
                wanted = _true_places(passed[group], sum(counts[start : start + step]))
                logits = self._upscale(tokens[group], prompts[group], image.select(group), wanted)
                yield logits, scores[group].flatten()[wanted]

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

    def _upscale(self, tokens: Tensor, prompts: Tensor, image: FactoredTokens, wanted: Tensor) -> Tensor:
        networks = self._decoder.output_hypernetworks_mlps[1:]
        finished = self._finish(tokens, prompts, image, slice(FIRST_MASK_TOKEN, FIRST_MASK_TOKEN + len(networks)))
        filters = torch.stack([network(finished[:, i]) for i, network in enumerate(networks)], dim=1)
        return self._logits(image, filters, wanted)

    def _read(
        self, attention: Any, tokens: Tensor, image: FactoredTokens, keys: Projection, values: Projection
    ) -> Tensor:
        queries = self._split(attention.q_proj(tokens)) * attention.scaling
        return attention.o_proj(image.read(queries, keys, values).flatten(2))

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self._heads, -1))
