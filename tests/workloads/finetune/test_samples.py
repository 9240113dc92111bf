from types import SimpleNamespace

import numpy as np
import pytest

from segtui.data.dataset import hold_out
from segtui.data.rle import RunMask
from segtui.models.sam2.training import IGNORED
from segtui.workloads.finetune.samples import EpochOrder, ObjectSamples, prompt_for, target_for


def test_box_and_target_are_stretched_alike():
    mask = np.zeros((100, 400), np.int8)
    mask[50:75, 100:300] = 1
    assert prompt_for(RunMask.from_array(mask > 0), "box", 64).tolist() == pytest.approx([16, 32, 47.84, 47.36])
    expected = np.zeros((16, 16))
    expected[8:12, 4:12] = 1
    assert np.array_equal(target_for(mask, 16), expected)


@pytest.mark.parametrize("seed", [None, *range(5)])
def test_a_point_lies_on_a_ring_and_not_in_its_hole(seed):
    y, x = np.mgrid[:60, :90]
    ring = (abs(np.hypot(y - 30, x - 50) - 20) < 2).astype(np.int8)
    rng = None if seed is None else np.random.default_rng(seed)
    x, y = (prompt_for(RunMask.from_array(ring > 0), "point", 1024, rng).numpy() + 0.5) * (90 / 1024, 60 / 1024)
    assert ring[int(y), int(x)]


def test_a_thin_line_survives_in_the_target():
    mask = np.zeros((1000, 1000), np.int8)
    mask[:, 503] = 1
    assert (target_for(mask, 32).sum(dim=1) > 0).all()


def test_void_is_ignored_in_the_target_and_left_out_of_the_box():
    mask = np.zeros((8, 8), np.int8)
    mask[:, :3], mask[:, 3:6] = 1, -1
    assert target_for(mask, 4)[0].tolist() == [1, 1, IGNORED, 0]
    assert prompt_for(RunMask.from_array(mask > 0), "box", 8).tolist() == [0, 0, 2, 7]


@pytest.mark.parametrize("kind", ["box", "point"])
@pytest.mark.parametrize(("room", "objects_decoded"), [(10**6, [3, 3]), (1, [3] + [1] * 18)])
def test_labels_are_decoded_once_while_there_is_room_and_then_an_object_at_a_time(
    kind, room, objects_decoded, monkeypatch
):
    monkeypatch.setattr("segtui.workloads.finetune.samples.KEPT_BYTES", room)
    ids, decoded = np.random.default_rng(0).integers(0, 4, (30, 50)), []

    def masks(wanted):
        decoded.append(wanted)
        return ((ids == each + 1).astype(np.int8) for each in wanted)

    image = SimpleNamespace(count=3, slice=SimpleNamespace(shape=ids.shape), masks=masks)
    samples = ObjectSamples([image, image], 64, kind, seed=5, pixels=False)
    for index in np.random.default_rng(0).permutation(18).tolist():
        mask = (ids == index % 3 + 1).astype(np.int8)
        assert np.array_equal(samples[index]["target"][0], target_for(mask, 16))
        assert np.array_equal(
            samples[index]["prompt"][0],
            prompt_for(RunMask.from_array(mask > 0), kind, 64, np.random.default_rng([5, index])),
        )
    assert [len(wanted) for wanted in decoded] == objects_decoded


def test_each_epoch_has_every_sample_once_in_a_new_order():
    order, epochs = EpochOrder(20, seed=1), []
    for epoch in range(2):
        order.begin(epoch)
        epochs.append([index % 20 for index in order])
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(20))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(("count", "share", "held"), [(10, 0.2, 2), (2, 0.01, 1), (2, 0.99, 1), (1, 0.5, 0), (5, 0, 0)])
def test_a_split_leaves_neither_side_empty_and_keeps_copies_together(count, share, held):
    train, val = hold_out([SimpleNamespace(group=str(n)) for n in range(count)] * 2, share, seed=0)
    assert (len(val), len(train)) == (2 * held, 2 * (count - held))
    assert not {image.group for image in train} & {image.group for image in val}
