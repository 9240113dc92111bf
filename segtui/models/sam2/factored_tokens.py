"""The image tokens of SAM2's mask decoder, for many prompts at once, without ever writing them out.

All that a prompt does to the image tokens is to add attention over its own few tokens and to normalise. So after any
number of decoder layers the token at pixel n is exactly

    scale[n] * (base[n] + mix[:, n] @ basis) + bias

`base` [N, C] and `bias` [C] are the same for every prompt. `mix` holds the attention maps so far, one row per layer,
head and prompt token, and `basis` what each of them adds. A projection of `base` is computed once an image, and the
rest works on 64 rows a layer in place of 256 channels. Even LayerNorm needs no tokens: the factors are centred, and
the variance comes from their inner products.

Shapes: B prompts, T tokens, H heads of width D, N pixels, C channels, R rows of `mix`. Maps are stored [H, T, B, N],
which is a batch of matrices over the heads (for shared tables) and also over the prompts (for their own factors).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


def _by_head(tokens: Tensor) -> Tensor:
    """[B, T, H, D] as [H, T * B, D]."""
    return tokens.permute(2, 1, 0, 3).flatten(1, 2)


def _by_prompt(maps: Tensor) -> Tensor:
    """A view of [H, T, B, N] as [B, H * T, N]."""
    return maps.flatten(0, 1).transpose(0, 1)


def _through(tokens: Tensor, weight: Tensor) -> Tensor:
    """Each head of [B, T, H, D] through its own [H, D, C], as [B, H * T, C]."""
    return torch.einsum("bthd,hdc->bhtc", tokens, weight).flatten(1, 2)


@dataclass(frozen=True)
class Projection:
    """A linear layer of an attention block, applied to what the prompts share."""

    weight: Tensor  # [H, D, C]
    of_base: Tensor  # [H, D, N]
    of_rest: Tensor  # [H, D, N or 1]: of the bias and the position encoding


@dataclass(frozen=True)
class Update:
    """What one layer's image-to-token attention and LayerNorm need of the shared factors."""

    outputs: list[Tensor]  # for each layer so far, [H, D + 1, C]: from values to rows of the centred basis
    overlaps: list[Tensor]  # the same times twice the centred base, [H, D + 1, N]
    base_energy: Tensor  # [N]
    norm: nn.LayerNorm


class SharedFactors:
    """`base` and `bias`, stepped through the layers once an image."""

    def __init__(self, base: Tensor, position: Tensor, heads: int) -> None:
        self.base = base
        self.bias = base.new_zeros(base.shape[1])
        self._position = position
        self._heads = heads
        self._outputs: list[Tensor] = []

    def project(self, linear: nn.Linear, *, with_position: bool) -> Projection:
        weight = linear.weight.unflatten(0, (self._heads, -1))
        rest = self.bias + self._position if with_position else self.bias[None]
        return Projection(weight, weight @ self.base.T, weight @ rest.T + linear.bias.view(self._heads, -1, 1))

    def advance(self, output: nn.Linear, norm: nn.LayerNorm) -> Update:
        weight = output.weight.T.unflatten(0, (self._heads, -1))
        # Each head's attention sums to one, so a constant can ride along as one more value channel.
        constant = ((self.bias + output.bias) / self._heads).expand(self._heads, 1, -1)
        outputs = [_centred(x) for x in (*self._outputs, torch.cat([weight, constant], dim=1))]
        base = _centred(self.base)
        self.base, self.bias, self._outputs = base * norm.weight, norm.bias, [x * norm.weight for x in outputs]
        return Update(outputs, [2 * x @ base.T for x in outputs], base.square().sum(-1), norm)


class Scratch:
    """Buffers that every chunk of prompts reuses: on a CPU, fresh ones of this size cost a page fault every 4 KiB."""

    def __init__(self, like: Tensor) -> None:
        self._like = like
        self._buffers: dict[str, Tensor] = {}

    def __call__(self, name: str, *shape: int) -> Tensor:
        size = torch.Size(shape).numel()
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = self._like.new_empty(size)
        return self._buffers[name][:size].view(shape)


@dataclass(frozen=True)
class FactoredTokens:
    """The factors that belong to a chunk of prompts."""

    room: Tensor  # [layers, H, T, B, N]: `mix`, with space for the layers to come
    scratch: Scratch
    values: tuple[Tensor, ...] = ()  # for each layer so far, [B, T, H, D + 1]
    basis: Tensor | None = None  # [B, R, C]
    scale: Tensor | None = None  # [B, N]

    @property
    def mix(self) -> Tensor:
        """[B, R, N]"""
        return _by_prompt(self.room[: len(self.values)].flatten(0, 1))

    def select(self, prompts: Tensor) -> FactoredTokens:
        assert self.basis is not None and self.scale is not None
        values = tuple(v[prompts] for v in self.values)
        return FactoredTokens(
            self.room.index_select(3, prompts), self.scratch, values, self.basis[prompts], self.scale[prompts]
        )

    def read(self, queries: Tensor, keys: Projection, values: Projection) -> Tensor:
        """Token-to-image attention of scaled queries [B, T, H, D], before the output projection."""
        prompts, tokens, heads, _ = queries.shape
        scores = self._scores(queries, keys)
        weights = torch.softmax(scores, dim=-1, out=scores if scores.is_cpu else None)
        if self.scale is not None:
            weights.mul_(self.scale)
        read = torch.baddbmm(values.of_rest, values.of_base, weights.flatten(1, 2).mT)
        read = read.unflatten(2, (tokens, prompts)).permute(3, 2, 0, 1)
        if self.basis is None:
            return read
        own = (_by_prompt(weights) @ self.mix.mT @ self.basis).unflatten(1, (heads, tokens))
        return read + torch.einsum("bhtc,hdc->bthd", own, values.weight)

    def written(self, queries: Projection, keys: Tensor, values: Tensor, update: Update) -> FactoredTokens:
        """The tokens after image-to-token attention to scaled keys and values [B, T, H, D], and LayerNorm."""
        maps = torch.softmax(self._scores(keys, queries), dim=1, out=self.room[len(self.values)])
        if self.scale is not None:
            maps.mul_(self.scale.reciprocal())
        grown = replace(self, values=(*self.values, nn.functional.pad(values, (0, 1), value=1.0)))
        basis = torch.cat([_through(v, out) for v, out in zip(grown.values, update.outputs, strict=True)], dim=1)
        variance = grown._energy(basis, update).clamp_(min=0) / basis.shape[-1]
        eps = update.norm.eps if self.scale is None else update.norm.eps / self.scale.square()
        return replace(grown, basis=basis * update.norm.weight, scale=(variance + eps).rsqrt_())

    def _shared(self, tokens: Tensor, table: Tensor) -> Tensor:
        prompts, count, heads, _ = tokens.shape
        maps = self.scratch("maps", heads, count, prompts, table.shape[-1])
        torch.bmm(_by_head(tokens), table, out=maps.flatten(1, 2))
        return maps

    def _scores(self, tokens: Tensor, image: Projection) -> Tensor:
        """Inner products of tokens [B, T, H, D] with the projected image tokens, as [H, T, B, N]."""
        scores = self._shared(tokens, image.of_base)
        if self.basis is not None:
            _by_prompt(scores).baddbmm_(_through(tokens, image.weight) @ self.basis.mT, self.mix)
            scores.mul_(self.scale)
        scores.flatten(1, 2).baddbmm_(_by_head(tokens), image.of_rest)
        return scores

    def _energy(self, basis: Tensor, update: Update) -> Tensor:
        """The squared length of `base + mix @ basis` at each pixel, [B, N]."""
        energy, mix = update.base_energy, self.mix
        rows = basis.shape[1] // len(self.values)
        for layer, (values, overlap) in enumerate(zip(self.values, update.overlaps, strict=True)):
            start, end = layer * rows, (layer + 1) * rows
            # The Gram matrix is symmetric, so the blocks below the diagonal count twice and those above not at all.
            gram = basis[:, start:end] @ basis[:, :end].mT
            gram[..., :start] *= 2
            terms = self._shared(values, overlap)
            _by_prompt(terms).baddbmm_(gram, mix[:, :end])
            energy = energy + terms.mul_(self.room[layer]).sum((0, 1))
        return energy
