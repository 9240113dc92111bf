import pytest
import torch
from transformers import Sam2VideoConfig
from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoMemoryAttention

from segtui.models.sam2 import memory_attention
from segtui.models.sam2.memory_attention import LeanMemoryAttention

PIXELS, WIDTH = 6 * 6, 128


def stock_attention(heads=1):
    torch.manual_seed(0)
    config = Sam2VideoConfig(
        memory_attention_hidden_size=WIDTH,
        memory_attention_num_attention_heads=heads,
        memory_attention_num_layers=2,
        memory_attention_feed_forward_hidden_size=32,
        memory_attention_rope_feat_sizes=[6, 6],
        attn_implementation="sdpa",
    )
    return Sam2VideoMemoryAttention(config).eval()


def inputs(frames=3, pointers=8, device="cpu"):
    return {
        "current_vision_features": torch.randn(PIXELS, 1, WIDTH, device=device),
        "current_vision_position_embeddings": torch.randn(PIXELS, 1, WIDTH, device=device),
        "memory": torch.randn(frames * PIXELS + pointers, 1, 64, device=device),
        "memory_posision_embeddings": torch.randn(frames * PIXELS + pointers, 1, 64, device=device),
        "num_object_pointer_tokens": pointers,
    }


@pytest.mark.parametrize(("heads", "frames", "pointers"), [(1, 1, 2), (1, 7, 32), (2, 3, 0)])
@torch.inference_mode()
def test_it_gives_what_the_stock_module_gives(monkeypatch, heads, frames, pointers):
    monkeypatch.setattr(memory_attention, "BLOCK", 16)  # several blocks, and a short last one
    stock = stock_attention(heads)
    lean, given = LeanMemoryAttention(stock), inputs(frames, pointers)
    torch.testing.assert_close(lean(**given), stock(**given), atol=2e-5, rtol=0)


@torch.inference_mode()
def test_objects_share_the_first_self_attention_of_their_frame_only():
    stock = stock_attention()
    lean, calls = LeanMemoryAttention(stock), []
    begin = lean.begin
    lean.begin = lambda tokens: calls.append(1) or begin(tokens)
    first = inputs()
    for given in (first, first | {"memory": torch.randn_like(first["memory"])}, inputs()):
        torch.testing.assert_close(lean(**given), stock(**given), atol=2e-5, rtol=0)
    assert len(calls) == 2


@pytest.mark.parametrize("offset", [-300.0, 300.0])
def test_scores_beyond_the_range_of_exp_are_still_right(offset):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(5, 4), torch.randn(40, 64), torch.randn(40, 64)
    weight, bias, no_turns = torch.randn(4, 64) / 8, torch.zeros(4), torch.tensor([1.0, 0.0]).repeat(40, 2, 1)
    weight[0], bias[0], queries[:3, 0] = 0, 1, offset
    expected = (queries @ (keys @ weight.T + bias).T).softmax(-1) @ values
    read = memory_attention.read_memory(queries, keys, weight, bias, no_turns, values)
    torch.testing.assert_close(read, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@torch.inference_mode()
def test_the_path_that_gpus_take_agrees_with_the_stock_module(device):
    stock = stock_attention(heads=2).to(device)
    lean, given = LeanMemoryAttention(stock), inputs(device=device)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(lean(**given).float(), stock(**given).float(), atol=0.03, rtol=0)
