import pytest
import torch
from monai.losses import DiceCELoss

from segtui.training.semantic.loss import loss_of, loss_sums


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2, 3, 20, 20, generator=generator), torch.randint(3, (2, 20, 20), generator=generator)


def test_with_every_class_present_and_nothing_ignored_it_is_monais(batch):
    logits, targets = batch
    expected = DiceCELoss(softmax=True, to_onehot_y=True, batch=True, smooth_nr=0, smooth_dr=1)(
        logits, targets[:, None]
    )
    assert float(loss_of(loss_sums(logits, targets))) == pytest.approx(float(expected), rel=1e-5)


def test_ignored_pixels_count_for_nothing(batch):
    logits, targets = batch
    targets[1] = -1
    assert torch.allclose(loss_sums(logits, targets), loss_sums(logits[:1], targets[:1]))
    assert loss_of(loss_sums(logits[1:], targets[1:])) == 0


def test_the_sums_of_millions_of_pixels_are_not_rounded_away():
    logits = torch.tensor([3.0, 0.0]).view(1, 2, 1, 1).expand(1, 2, 1400, 1400)
    pixels, _, shared, _ = loss_sums(logits, torch.zeros(1, 1400, 1400, dtype=torch.int16))[:, 0]
    assert float(shared / pixels) == pytest.approx(float(torch.tensor(3.0).sigmoid()), rel=1e-4)
