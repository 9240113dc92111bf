import numpy as np
import pytest
import torch
from monai.losses import DiceCELoss

from segtui.data.classes import IGNORE
from segtui.data.prediction import Prediction
from segtui.models.semantic.objective import ClassObjective, Truth
from tests.predictions import CLASSES

OBJECTIVE = ClassObjective(CLASSES)  # with the ids 0, 3 and 7
loss_of, loss_sums = OBJECTIVE.loss, OBJECTIVE.loss_sums


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2, 3, 20, 20, generator=generator), torch.randint(3, (2, 1, 20, 20), generator=generator)


def test_with_every_class_present_and_nothing_ignored_it_is_monais(batch):
    logits, targets = batch
    expected = DiceCELoss(softmax=True, to_onehot_y=True, batch=True, smooth_nr=0, smooth_dr=1)(logits, targets)
    assert float(loss_of(loss_sums(logits, targets))) == pytest.approx(float(expected), rel=1e-5)


def test_ignored_pixels_count_for_nothing(batch):
    logits, targets = batch
    targets[1] = -1
    assert torch.allclose(loss_sums(logits, targets), loss_sums(logits[:1], targets[:1]))
    assert loss_of(loss_sums(logits[1:], targets[1:])) == 0


def test_the_sums_of_millions_of_pixels_are_not_rounded_away():
    logits = torch.tensor([3.0, 0.0]).view(1, 2, 1, 1).expand(1, 2, 1400, 1400)
    pixels, _, shared, _ = loss_sums(logits, torch.zeros(1, 1, 1400, 1400, dtype=torch.int16))[:, 0]
    assert float(shared / pixels) == pytest.approx(float(torch.tensor(3.0).sigmoid()), rel=1e-4)


def test_outputs_that_match_the_targets_decode_to_the_labels():
    labels = np.random.default_rng(0).choice([0, 3, 7], (6, 9)).astype(np.int16)
    outputs = 9.0 * torch.nn.functional.one_hot(torch.from_numpy(OBJECTIVE.targets(labels)[0]).long()).permute(2, 0, 1)
    parts = [(np.s_[rows, :], OBJECTIVE.condensed(outputs[:, rows])) for rows in (slice(0, 2), slice(2, 6))]
    np.testing.assert_array_equal(OBJECTIVE.decode(parts, labels.shape, (1, 1), True).labels, labels)
    np.testing.assert_array_equal(OBJECTIVE.decode_in_graph(outputs[None])[0][0], labels)


def test_scores_are_of_all_pixels_together_and_unknown_without_any():
    first = OBJECTIVE.count(Truth(np.array([0, 3, IGNORE])), Prediction(np.array([0, 3, 7])))
    scores = OBJECTIVE.scores([first, OBJECTIVE.count(Truth(np.array([3, 3])), Prediction(np.array([0, 3])))])
    assert OBJECTIVE.curves(scores) == pytest.approx({"miou": 7 / 12, "iou/background": 1 / 2, "iou/café": 2 / 3})
    assert OBJECTIVE.scores([]) == dict.fromkeys(scores)
