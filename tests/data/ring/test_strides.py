import numpy as np
import torch

from segtui.data import RingLoader


def test_samples_arrive_right_however_they_lie_in_memory():
    side = 100
    plain = torch.randn(side, side, dtype=torch.complex64)
    tensors = [plain, plain.T, plain.conj(), plain[:1].expand(side, side), torch.nn.Parameter(plain)]
    real = np.random.default_rng(0).random((side, side))
    arrays = [real, real.T, real[::-1], real.astype(">f8"), np.broadcast_to(2.0, real.shape)]
    with RingLoader(list(zip(tensors, arrays, strict=True)), 5, num_workers=1) as loader:
        ((ours, our_arrays),) = loader
    assert torch.equal(ours, torch.stack(tensors))
    assert np.array_equal(our_arrays.numpy(), np.stack(arrays))
