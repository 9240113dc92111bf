from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

from segtui.inject.graph import Head
from segtui.inject.masks import MaskTaker
from segtui.record.log.given_masks import given_sample
from segtui.record.log.samples import OUTBOX, Allowance, encoded
from tests.inject.hooked import read_sample
from tests.pretend_cuda import pretend_cuda

IDS = np.random.default_rng(0).integers(0, 3, (20, 24))
PHOTO = np.random.default_rng(1).integers(0, 256, (20, 24, 3), np.uint8)
SCORES = np.eye(3, dtype=np.float32)[IDS] * 7 - 2.5
FIRST = PHOTO.transpose(2, 0, 1), SCORES.transpose(2, 0, 1)


def shown(image, prediction, truth=None):
    return read_sample(encoded(given_sample(image, prediction, truth, "name")))


def batch(array, size):
    return torch.from_numpy(np.stack([array, *[array[..., ::-1]] * (size - 1)]))


@pytest.mark.parametrize(
    "arrays",
    [
        (PHOTO, IDS, IDS),
        (Image.fromarray(PHOTO), IDS.astype(float), Image.fromarray(IDS.astype("u1"))),
        (PHOTO, SCORES, None),
        (*FIRST, None),
        (PHOTO, FIRST[1], FIRST[1] > 0),
        *((batch(FIRST[0], size), batch(FIRST[1], size), batch(IDS, size)) for size in (1, 2, 3)),
        (batch(FIRST[0], 3), batch(FIRST[1], 3).requires_grad_(), None),
        (batch(FIRST[0], 2), batch(IDS[None], 2), batch(IDS[None], 2)),
        (batch(PHOTO, 2), batch(SCORES, 2), batch(IDS, 2)),
    ],
)
def test_every_usual_layout_gives_the_same_sample(arrays):
    sample = shown(*arrays)
    assert np.array_equal(sample["prediction"], IDS) and np.array_equal(sample["image"], PHOTO)
    assert arrays[2] is None or np.array_equal(sample["truth"], IDS)
    assert sample["slice"] is None


@pytest.mark.parametrize("prediction", [(IDS > 0) * 4.5 - 2, (IDS > 0) * 0.8 + 0.1, IDS > 0, (IDS > 0) * 255])
def test_one_class_may_be_logits_probabilities_flags_or_white(prediction):
    sample = shown(PHOTO[..., 0], prediction, (IDS > 0) * 255)
    assert np.array_equal(sample["prediction"], IDS > 0) and np.array_equal(sample["truth"], IDS > 0)


def test_among_classes_255_is_ignored():
    assert np.array_equal(shown(None, IDS, np.where(IDS == 2, 255, IDS))["truth"], np.where(IDS == 2, -1, IDS))


@given(st.permutations([0, 1, 2]), st.integers(0, 5), st.booleans())
def test_a_volume_is_shown_at_its_fullest_slice_across_its_shortest_axis(order, depth, batched):
    truth = np.zeros((6, 20, 24), int)
    truth[depth] = IDS
    truth = truth.transpose(order)
    arrays = truth[None] * 1.5, np.stack([truth == number for number in range(3)]) + 0.5, truth
    sample = shown(*(each[None] if batched else each for each in arrays))
    assert sample["slice"] == [depth + 1, 6]
    assert all(np.array_equal(sample[key], truth.take(depth, order.index(0))) for key in ("prediction", "truth"))


def test_a_burst_is_let_through_and_then_a_trickle():
    allowance = Allowance()
    assert sum(allowance.grants(1000 + n / 100) for n in range(2001)) == Allowance.BURST + 10


def test_no_sample_waits_for_a_gpu(tmp_path, monkeypatch):
    (tmp_path / "samples").mkdir()
    monkeypatch.setenv("SEGTUI_ATTEMPT_DIR", str(tmp_path))
    with pretend_cuda() as device:
        image, scores, truth = (batch(each, 2).to("cuda") for each in (*FIRST, IDS))
        device.waits.clear()
        OUTBOX.put(given_sample(image, scores, truth, "by hand"))
        for head in (Head(scores, None, truth[:, None], -100, None), Head(scores, None, scores > 0, None, None)):
            OUTBOX.put(MaskTaker(torch, wanted=True)._sample(head, [image]))
        assert OUTBOX.copying
        while OUTBOX.copying:
            OUTBOX.settle()
        assert not device.waits
    OUTBOX.write()
    samples = [read_sample(path.read_bytes()) for path in (tmp_path / "samples").iterdir()]
    assert len(samples) == 3 and all(
        np.array_equal(each[key], IDS) for each in samples for key in ("prediction", "truth")
    )


@pytest.mark.parametrize("truth", [IDS, np.stack([IDS == 0, IDS == 1, IDS == 2]).astype(int)])
def test_a_one_hot_prediction_of_whole_numbers_keeps_its_classes(truth):
    sample = shown(batch(FIRST[0], 2), batch((FIRST[1] > 0).astype(int), 2), batch(truth, 2))
    assert np.array_equal(sample["prediction"], IDS) and np.array_equal(sample["truth"], IDS)


def test_scores_of_classes_that_overlap_are_not_made_to_compete():
    planes = np.stack([IDS > 0, IDS > 1])
    sample = shown(PHOTO, planes * 5.5 - 3, planes.astype(float))
    assert np.array_equal(sample["prediction"], IDS) and np.array_equal(sample["truth"], IDS)


def test_samples_become_rare_when_they_are_costly_but_not_after_one_slow_one(monkeypatch):
    taker, now = MaskTaker(torch, wanted=True), [1.0]
    monkeypatch.setattr("segtui.inject.masks.time", SimpleNamespace(monotonic=lambda: now[0], thread_time=float))
    gaps = []
    for cost_s in (0, 0, 0, 0.05, 0, 0.05, 0.05):
        taker.tries, began = 1, now[0]
        taker.take(F.cross_entropy(torch.nn.Conv2d(1, 2, 1)(torch.rand(1, 1, 8, 8)), torch.eye(8).long()[None]))
        monkeypatch.setattr(OUTBOX, "writing_s", cost_s)
        while not taker.tries:
            now[0] += 1
            taker.remind()
        gaps.append(now[0] - began)
    OUTBOX.reset()
    assert gaps == [1] * 6 + [100]
