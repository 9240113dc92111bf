import os
import sys

import numpy as np
import pytest

from tests.inject.hooked import run_loops

WITH_MASKS = [
    *("plain", "smoothed", "flattened", "soft_targets", "dice", "smp_dice", "weighted", "ignoring", "augmented"),
    *("squeezed", "selected", "binary_dice", "smp_binary", "tversky", "regions", "supervised_deeply", "unpadded"),
    *(
        "flipped_output",
        "shuffled_output",
        "checkpointed",
        "frozen_encoder",
        "channels_last",
        "linear_head",
        "focal",
        "one_class_of_many",
        "mixed_up",
    ),
    *("sigmoid_twice", "dice_sigmoid_twice", "own_cross_entropy"),
    *("amp", "compiled", "lightning", "hugging_face", "monai_3d", "monai_3d_foreground", "monai_3d_cross_entropy"),
]


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    python = os.environ.get("SEGTUI_TEST_PYTHON", sys.executable)
    return run_loops("segmenting.py", tmp_path_factory.mktemp("segmenting"), python=python)


@pytest.mark.parametrize("name", WITH_MASKS)
def test_the_masks_are_those_of_the_script_and_its_weights_are_unchanged(loops, name):
    own, samples = loops.answer(name), loops.samples(name)
    assert own == loops.answer(name, "plain")
    assert len(samples) == len(own["seen"]) == 3 and not loops.reports(name).trainers[0].off
    for sample, seen in zip(samples, own["seen"], strict=True):
        cut = np.s_[..., sample["slice"][0] - 1] if sample["slice"] else np.s_[:]
        image, prediction, truth = (None if each is None else np.array(each)[cut] for each in seen)
        assert prediction is None or np.array_equal(sample["prediction"], prediction)
        assert np.array_equal(sample["truth"], truth)  # both are None where the truth can't be had for sure
        assert sample["aligned"] == (name != "unpadded")
        if image is None:
            assert sample["image"] is None
        else:
            assert np.corrcoef(sample["image"].ravel(), np.moveaxis(image, 0, -1).ravel())[0, 1] > 0.99


@pytest.mark.parametrize("name", ["classifier", "restorer", "discriminator"])
def test_a_model_that_does_not_segment_shows_no_masks(loops, name):
    assert loops.answer(name) == loops.answer(name, "plain")
    assert not loops.samples(name) and not loops.reports(name).trainers[0].off


@pytest.mark.parametrize("name", ["called_compiled", "called"])
def test_a_script_that_predicts_with_no_loader_has_its_calls_counted(loops, name):
    profile = loops.profile(name)
    assert loops.answer(name) == loops.answer(name, "plain")
    assert (profile["steps"], profile["counted"]) == (9, "model calls")
    assert profile["samples_per_s"] * profile["step_s"] == pytest.approx(2)
