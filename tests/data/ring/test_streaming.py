import platform
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segtui.data import RingLoader
from segtui.data.ring import streaming
from segtui.data.ring.streaming import LINE, STREAM_FROM_BYTES, stream_copy


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the loop is for x86-64 Linux")
@given(size=st.integers(2 * LINE, 9000), to=st.integers(0, 2 * LINE), start=st.integers(0, 2 * LINE))
def test_copies_exactly_its_bytes_at_any_alignment(size, to, start):
    source = np.random.default_rng(size).integers(1, 256, 10_000, np.uint8)[start : start + size]
    target, expected = np.zeros((2, 10_000), np.uint8)
    expected[to : to + size] = source
    assert stream_copy(target[to : to + size], source)
    assert np.array_equal(target, expected)


@pytest.mark.parametrize("allowed", [True, False])
def test_large_samples_arrive_right_however_they_lie_in_memory(allowed, monkeypatch):
    if not allowed:
        monkeypatch.setattr(streaming, "_routine", lambda: None)
    side = int((STREAM_FROM_BYTES / 8) ** 0.5) + 1
    plain = torch.randn(side, side, dtype=torch.complex64)
    tensors = [plain, plain.T, plain.conj(), plain[:1].expand(side, side), torch.nn.Parameter(plain)]
    real = np.random.default_rng(0).random((side, side))
    arrays = [real, real.T, real[::-1], real.astype(">f8"), np.broadcast_to(2.0, real.shape)]
    with RingLoader(list(zip(tensors, arrays, strict=True)), 5, num_workers=1) as loader:
        ((ours, our_arrays),) = loader
    assert torch.equal(ours, torch.stack(tensors))
    assert np.array_equal(our_arrays.numpy(), np.stack(arrays))
