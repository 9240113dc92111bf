"""SAM2's image embeddings, as `get_image_embeddings` gives them, in less time and memory.

A windowed block never looks outside its window, so it can run on strips that stay in a CPU's cache. Padding needs no
projection, the neck's two 1 x 1 convolutions are one matrix, and nothing reads the neck's position encodings.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from segtui.internals.transformers import hiera_position_embedding

STRIP_TOKENS = 2048


class HieraEncoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._backbone, self._neck = model.vision_encoder.backbone, model.vision_encoder.neck
        self._position: Tensor | None = None

    @staticmethod
    def supports(model: Any) -> bool:
        vision = model.config.vision_config
        return (
            vision.backbone_config.model_type == "sam2_hiera_det_model"
            and (len(vision.backbone_channel_list), vision.num_feature_levels) == (4, 3)
            and (vision.fpn_kernel_size, vision.fpn_stride, vision.fpn_padding) == (1, 1, 0)
            and sorted(vision.fpn_top_down_levels) == [2, 3]
        )

    def __call__(self, pixel_values: Tensor) -> list[Tensor]:
        x = self._backbone.patch_embed(pixel_values)
        if self._position is None or self._position.shape[1:3] != x.shape[1:3]:
            self._position = hiera_position_embedding(self._backbone, x.shape[1:3]).contiguous()
        x = self._position + x
        stages = []
        for index, block in enumerate(self._backbone.blocks):
            rows = x.shape[1]
            if block.window_size and _in_strips(x):
                rows = block.window_size * max(1, STRIP_TOKENS // (block.window_size * x.shape[2]))
            x = torch.cat([_block(block, strip) for strip in x.split(rows, dim=1)], dim=1)
            if index in self._backbone.stage_ends:
                stages.append(x)
        with torch.autocast(x.device.type, enabled=False):  # the neck is too small to gain from 16 bits
            return [level.permute(0, 3, 1, 2) for level in self._levels(stages)]

    def _levels(self, stages: list[Tensor]) -> list[Tensor]:
        decoder, lateral = self._model.mask_decoder, self._neck.convs[::-1]
        top = _convolve(stages[3], lateral[3]).repeat_interleave(2, dim=1).repeat_interleave(2, dim=2)
        return [
            _convolve(stages[0], lateral[0], decoder.conv_s0),
            _convolve(stages[1], lateral[1], decoder.conv_s1),
            _convolve(stages[2], lateral[2]) + top + self._model.no_memory_embedding,
        ]


def _in_strips(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.compiler.is_compiling()  # it would compile every strip anew


def _convolve(x: Tensor, first: Any, second: Any = None) -> Tensor:
    weight, bias = first.weight.flatten(1), first.bias
    if second is not None:
        weight, bias = second.weight.flatten(1) @ weight, second.weight.flatten(1) @ bias + second.bias
    return F.linear(x, weight, bias)


def _pool(x: Tensor, stride: Any) -> Tensor:
    return F.max_pool2d(x.permute(0, 3, 1, 2), stride).permute(0, 2, 3, 1) if stride else x


def _block(block: Any, x: Tensor) -> Tensor:
    normed = block.layer_norm1(x)
    if block.dim != block.dim_out:
        x = _pool(block.proj(normed), block.query_stride)
    # Under autocast the running sum stays in fp32, or each block would round all that came before it.
    x = block.attn.proj(_attend(block, normed)[:, : x.shape[1], : x.shape[2]]).float().add_(x)
    parts = x.split(STRIP_TOKENS // x.shape[2] or 1, dim=1) if _in_strips(x) else [x]
    for part in parts:
        part.add_(block.mlp(block.layer_norm2(part)))
    return x


def _attend(block: Any, x: Tensor) -> Tensor:
    attention, (batch, height, width, _) = block.attn, x.shape
    tall, wide = (block.window_size, block.window_size) if block.window_size else (height, width)
    down, across = -(-height // tall), -(-width // wide)
    qkv = attention.qkv(x)
    if (down * tall, across * wide) != (height, width):
        # The original pads with zeros and then projects, which gives the bias.
        padded = attention.qkv.bias.to(qkv.dtype).repeat(batch, down * tall, across * wide, 1)
        padded[:, :height, :width] = qkv
        qkv = padded
    windows = qkv.view(batch, down, tall, across, wide, -1).transpose(2, 3).flatten(0, 2)
    queries, keys, values = windows.chunk(3, dim=-1)
    queries = _pool(queries, block.query_stride)
    tall, wide = queries.shape[1:3]
    heads = [
        t.flatten(1, 2).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
        for t in (queries, keys, values)
    ]
    attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(batch, down, across, tall, wide, -1)
    return attended.transpose(2, 3).reshape(batch, down * tall, across * wide, -1)
