import json

import pytest
import safetensors.torch
import torch

from segtui.errors import InputError
from segtui.models.semantic.checkpoint import load_checkpoint, save_checkpoint
from tests.tiny_semantic import save_tiny_checkpoint, save_tiny_dino


@pytest.fixture
def folder(tmp_path):
    return save_tiny_checkpoint(tmp_path / "model", scale=0.5, trained_on=frozenset({"abc"}))


def edit(folder, **fields):
    (folder / "segtui.json").write_text(json.dumps(json.loads((folder / "segtui.json").read_text()) | fields))


def test_a_checkpoint_saved_again_is_the_same_model(folder, tmp_path):
    model, pixels = load_checkpoint(folder), torch.rand(1, 3, 37, 50)
    save_checkpoint(model, tmp_path / "again", {})
    again = load_checkpoint(tmp_path / "again")
    assert (again.objective, again.preprocessing, again.trained_on) == (model.objective, model.preprocessing, {"abc"})
    assert again.preprocessing.scale == 0.5
    assert torch.equal(again.network(pixels), model.network(pixels))


def test_opening_one_leaves_the_callers_random_numbers_alone(folder):
    before = torch.get_rng_state()
    load_checkpoint(folder)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: edit(folder, format=3), "format 3"),
        (lambda folder: edit(folder, classes=[{"id": 0, "name": "only", "colour": [0, 0, 0]}]), "damaged"),
        (lambda folder: edit(folder, preprocessing={"scale": 1}), "damaged"),
        (lambda folder: (folder / "segtui.json").write_text("{"), "missing or damaged"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "damaged"),
    ],
)
def test_a_spoilt_or_newer_checkpoint_is_named(folder, spoil, message):
    spoil(folder)
    with pytest.raises(InputError, match=message):
        load_checkpoint(folder)


def test_weights_have_their_published_names_which_do_not_change_with_transformers(tmp_path):
    ours = safetensors.torch.load_file(save_tiny_checkpoint(tmp_path / "ours") / "model.safetensors")
    published = safetensors.torch.load_file(save_tiny_dino(tmp_path / "dino") / "model.safetensors")
    assert {name for name in ours if "backbone" in name} == {f"encoder.backbone.{name}" for name in published}
