"""The memory attention of SAM2 and SAM3's tracker, with the same result for less work.

On every frame, for every object and layer, the stock module projects up to 28,672 memory tokens from 64 channels to
256, once for keys and once for values, and rotates the keys in several passes. Here:

- On a CPU the values are never projected. Attention weights sum to one, so they can average the 64 channels as they
  are, and the projection folds into the output layer. That removes three eighths of the attention's arithmetic.
- Keys are projected and rotated a block at a time, while the block is in the processor's cache. Keeping them from
  frame to frame would save 1% more, for 112 MiB an object: a memory's temporal encoding changes on every frame.
- The first self-attention sees only the image, so it runs once a frame and not once an object.

A GPU keeps the wide values, because its fastest attention kernel needs them as wide as the keys.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from segtui.internals.torch import mark_dynamic

BLOCK = 512  # 512 x 512 scores fill a 1 MiB level-2 cache
_SMALLEST_SUM = 1e-20  # above this, the weights that underflow to zero are too small to matter


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    """RoPE. `x` is [..., L, D], and `turns` holds the cosines and sines, [L, D / 2, 2]."""
    pairs = x.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # the compiler cannot fuse complex numbers
        (a, b), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        rotated = torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-1)
    else:
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
    return rotated.flatten(-2).to(x.dtype)


@torch.library.custom_op("segtui::read_memory", mutates_args=())
def read_memory(queries: Tensor, keys: Tensor, weight: Tensor, bias: Tensor, turns: Tensor, values: Tensor) -> Tensor:
    """One head's attention of scaled `queries` [N, D] to unprojected `keys` and `values` [M, 64].

    It is an operator of its own so that torch.compile calls these loops and does not unroll them.
    """
    rows = min(BLOCK * torch.get_num_threads(), len(queries))
    read, sums = queries.new_zeros(len(queries), values.shape[1]), queries.new_zeros(len(queries))
    room = queries.new_empty(rows * BLOCK)
    parts = list(zip(queries.split(rows), read.split(rows), sums.split(rows), strict=True))
    for some_keys, some_turns, some_values in zip(*(x.split(BLOCK) for x in (keys, turns, values)), strict=True):
        projected = _rotate(functional.linear(some_keys, weight, bias), some_turns).T
        for some_queries, some_read, some_sums in parts:
            weights = room[: len(some_queries) * len(some_keys)].view(len(some_queries), -1)
            torch.mm(some_queries, projected, out=weights).exp_()
            some_sums += weights.sum(-1)
            some_read.addmm_(weights, some_values)
    read /= sums[:, None]

    # Softmax subtracts each row's maximum only to keep exp() in range. Few rows need that: redo those.
    unsafe = ~((sums > _SMALLEST_SUM) & sums.isfinite() & read.isfinite().all(-1))
    if unsafe.any():
        projected = _rotate(functional.linear(keys, weight, bias), turns).T
        for some in unsafe.nonzero()[:, 0].split(BLOCK):
            read[some] = (queries[some] @ projected).softmax(-1) @ values
    return read


@read_memory.register_fake
def _(queries: Tensor, keys: Tensor, weight: Tensor, bias: Tensor, turns: Tensor, values: Tensor) -> Tensor:
    return queries.new_empty(queries.shape[0], values.shape[1])


class _Layer(nn.Module):
    """A stock layer in two halves. Tokens are [N, C]."""

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        self.stock = stock
        cross = stock.cross_attn_image
        self.heads = cross.num_attention_heads
        output = cross.o_proj.weight.unflatten(1, (self.heads, -1))
        value = cross.v_proj.weight.unflatten(0, (self.heads, -1))
        self.folded_weight = nn.Buffer(torch.einsum("chd,hdm->chm", output, value).flatten(1).detach())
        self.folded_bias = nn.Buffer(cross.o_proj(cross.v_proj.bias).detach())

    def attend_to_image(self, tokens: Tensor, turns: Tensor) -> Tensor:
        own, normed = self.stock.self_attn, self.stock.layer_norm1(tokens)
        queries, keys = (_rotate(self._by_head(project(normed)), turns) for project in (own.q_proj, own.k_proj))
        return tokens + own.o_proj(self._attend(queries, keys, self._by_head(own.v_proj(normed))))

    def attend_to_memory(
        self, tokens: Tensor, turns: Tensor, keys: Tensor, key_turns: Tensor, values: Tensor
    ) -> Tensor:
        stock, cross = self.stock, self.stock.cross_attn_image
        queries = _rotate(self._by_head(cross.q_proj(stock.layer_norm2(tokens))), turns)
        if queries.device.type == "cpu" and queries.dtype == torch.float32:
            weights, biases = cross.k_proj.weight.chunk(self.heads), cross.k_proj.bias.chunk(self.heads)
            reads = [
                read_memory(queries[head] * cross.scaling, keys, weights[head], biases[head], key_turns, values)
                for head in range(self.heads)
            ]
            tokens = tokens + functional.linear(torch.cat(reads, dim=1), self.folded_weight, self.folded_bias)
        else:
            keys = _rotate(self._by_head(cross.k_proj(keys)), key_turns)
            tokens = tokens + cross.o_proj(self._attend(queries, keys, self._by_head(cross.v_proj(values))))
        return tokens + stock.linear2(stock.activation(stock.linear1(stock.layer_norm3(tokens))))

    def _by_head(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(1, (self.heads, -1)).transpose(0, 1)

    @staticmethod
    def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        read = functional.scaled_dot_product_attention(queries[None], keys[None], values[None])
        return read[0].transpose(0, 1).flatten(1)


class LeanMemoryAttention(nn.Module):
    """Stands in for a model's `memory_attention`, for inference on one object at a time as the models call it."""

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(layer) for layer in stock.layers)
        self.layer_norm = stock.layer_norm
        cos, sin = stock.rotary_emb(stock.layer_norm.weight, stock.position_ids)
        self.turns = nn.Buffer(torch.stack([cos[0, :, ::2], sin[0, :, ::2]], dim=-1))
        no_turn = torch.stack([torch.ones_like(cos[0, :1, ::2]), torch.zeros_like(sin[0, :1, ::2])], dim=-1)
        self.key_turns = nn.Buffer(torch.cat([self.turns, no_turn]))  # the last row is for object pointers
        self._frame: tuple[Tensor, Tensor] | None = None

    def forward(
        self,
        current_vision_features: Tensor,
        memory: Tensor,
        current_vision_position_embeddings: Tensor,
        memory_posision_embeddings: Tensor,  # spelled as transformers passes it
        num_object_pointer_tokens: int = 0,
    ) -> Tensor:
        if self._frame is None or self._frame[0] is not current_vision_features:
            tokens = current_vision_features + 0.1 * current_vision_position_embeddings
            self._frame = (current_vision_features, self.begin(tokens.squeeze(1).contiguous()))
        # With a row of `key_turns` for each token, the memory's length is the only size that varies, and one
        # compiled graph serves every frame.
        pixels = len(self.turns)
        places = torch.arange(len(memory), device=memory.device) % pixels
        places[len(memory) - num_object_pointer_tokens :] = pixels
        keys, values = (memory + memory_posision_embeddings).squeeze(1).contiguous(), memory.squeeze(1).contiguous()
        for varying in (keys, values, places):
            mark_dynamic(varying, 0)
        return self.read(self._frame[1], keys, values, places)[None, None]

    def begin(self, tokens: Tensor) -> Tensor:
        """What all objects of a frame share."""
        return self.layers[0].attend_to_image(tokens, self.turns)

    def read(self, tokens: Tensor, keys: Tensor, values: Tensor, places: Tensor) -> Tensor:
        key_turns = self.key_turns[places]
        for index, layer in enumerate(self.layers):
            if index:
                tokens = layer.attend_to_image(tokens, self.turns)
            tokens = layer.attend_to_memory(tokens, self.turns, keys, key_turns, values)
        return self.layer_norm(tokens)
