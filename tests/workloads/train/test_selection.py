"""What is trained on and scored when time, room or labels are short, and what the run says of it."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from segtui.models.semantic.networks import HeadNetwork
from segtui.record.storage.folder import RunFolder
from segtui.training.semantic.means import Means
from segtui.training.semantic.tiles import TileStore
from segtui.workloads.train import planning, selection
from segtui.workloads.train.budget import Budget
from tests.tiny_semantic import save_tiny_dino, save_tiny_segformer


def said(state, words):
    return any(words in warning for warning in state.warnings)


def test_slow_held_out_images_leave_time_to_encode_the_others(train, monkeypatch):
    now, score = [time.monotonic()], selection.rehearse
    monkeypatch.setattr(selection, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(selection, "rehearse", lambda *args: now.insert(0, now[0] + 2) or score(*args))
    state = train(epochs=None, train_time=1)
    assert (state.results["train_images"], state.results["val_images"]) == (8, 1)
    assert said(state, "s longer")


def test_no_image_is_cut_once_the_time_for_encoding_is_up(train, monkeypatch):
    cut, names = TileStore._labelled, []
    monkeypatch.setattr(Budget, "encoding_s", lambda *_: 0)
    monkeypatch.setattr(TileStore, "_labelled", lambda *given, most: names.append(given[1]) or cut(*given, most))
    state = train(epochs=1)
    assert len(names) == state.results["train_images"] == 1 and said(state, "time for 1 of the 8 training images")


def test_held_out_images_leave_room_in_the_cache_for_the_others(train, write_shapes):
    held_out = write_shapes(20, "held-out", (70, 90))
    # Their features take 61 kB, and a training tile 51 kB.
    state = train(val_data=str(held_out), cache_ram="108kB", cache_disk=0, epochs=1)
    assert state.status == "ok" and state.results["val_images"] == 20


def test_a_whole_network_with_epochs_learns_from_more_than_the_cache_holds(train, tmp_path):
    options = {"model": str(save_tiny_segformer(tmp_path / "segformer")), "epochs": 1}
    tight, roomy = train(**options, cache_ram="100kB", cache_disk=0).results, train(**options).results
    assert tight["train_images"] == 8 and tight["per_class"] == roomy["per_class"]


def test_it_says_when_only_part_of_a_large_image_was_used(train, write_shapes):
    state = train(data=write_shapes(1, shape=(40, 4000)), val_fraction=0, epochs=None, train_time=1)
    assert said(state, "tiles that the training images are cut into")


def test_an_image_with_every_pixel_ignored_does_not_lower_the_validation_loss(train, write_shapes):
    held_out = write_shapes(2, "held-out", (70, 90))
    Image.new("L", (90, 70), 9).save(held_out / "masks/1.png")
    with_it = train(val_data=str(held_out), ignore="9", epochs=1)
    without = train(val_data=str(write_shapes(1, "single", (70, 90))), ignore="9", epochs=1)
    assert with_it.series("val_loss").summary()["max"] == pytest.approx(without.series("val_loss").summary()["max"])


def test_labels_that_are_lost_in_resizing_are_named(train, write_shapes):
    data, mask = write_shapes(), np.full((64, 80), 9, np.uint8)
    mask[0, :2] = 0, 3
    for number in range(10):
        Image.fromarray(mask).save(data / f"masks/{number}.png")
    assert "No labelled pixel is left" in train(data=data, ignore="9", scale=0.25).cause.message
    mask[8:] = 0
    Image.fromarray(mask).save(data / "masks/0.png")
    state = train(data=data, ignore="9", scale=0.25, val_fraction=0, epochs=1)
    assert said(state, "none of the resized tiles") and not said(state, "There was")


def test_holding_out_the_only_labelled_image_is_refused(train, write_shapes):
    data = write_shapes(2)
    Image.new("L", (80, 64)).save(data / "masks/1.png")
    assert "fewer than two classes" in train(data=data, seed=0).cause.message


@pytest.fixture
def unhurried(monkeypatch):
    """The clock would otherwise decide how many images and views are encoded."""
    monkeypatch.setattr(Budget, "views_s", lambda *_, **__: 1e9)
    monkeypatch.setattr(Budget, "encoding_s", lambda *_: 1e9)


def test_each_run_of_a_timed_sweep_encodes_its_images_itself(train, unhurried, monkeypatch):
    encoded, encode = [], HeadNetwork.encode
    monkeypatch.setattr(HeadNetwork, "encode", lambda *given: encoded.append(1) or encode(*given))

    def encodings(**options):
        encoded.clear()
        assert train(**options).status == "ok"
        return len(encoded)

    timed = {"epochs": None, "train_time": 3}
    cold = encodings(**timed)
    assert encodings(**timed) == 0 < cold
    spec = RunFolder.spec
    monkeypatch.setattr(RunFolder, "spec", lambda folder: replace(spec(folder), parent="a-sweep"))
    assert (encodings(**timed), encodings(epochs=1)) == (cold, 0)


def test_views_of_photos_are_learnt_from_but_are_not_counted_as_images(train, unhurried, monkeypatch):
    monkeypatch.setattr(Means, "cells", 1e5)
    state = train(epochs=None, train_time=1, val_fraction=0)
    assert (state.results["train_images"], state.results["cache"]["in_ram"]) == (10, 50) and not said(
        state, "There was"
    )


@pytest.mark.parametrize("is_at_hand", [True, False])
def test_the_larger_encoder_is_used_if_it_can_be_had(train, tiny_encoder, tmp_path, monkeypatch, is_at_hand):
    larger = str(save_tiny_dino(tmp_path / "larger", seed=1)) if is_at_hand else "facebook/not-in-the-cache"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(planning, "USUAL_ENCODER", tiny_encoder)
    monkeypatch.setattr(planning, "LARGER_ENCODER", larger)
    monkeypatch.setattr(Means, "cells", 1e7)
    state = train(model="auto", epochs=1)
    assert state.results["chosen"]["model"] == (larger if is_at_hand else tiny_encoder)
    assert said(state, "time for a better encoder") != is_at_hand
