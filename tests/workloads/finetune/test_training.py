import json
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import Sam2Model, Sam2Processor

from segtui.config.presets import load_preset
from segtui.config.resolve import resolve
from segtui.data.cells import write_cells
from segtui.data.images import read_image
from segtui.data.masks import read_mask
from segtui.errors import InputError
from segtui.metrics.overlap import mask_iou
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.sam2 import training as sam2_training
from segtui.training import step_meter
from segtui.worker.reporter import Reporter
from segtui.workloads.finetune import samples
from tests.data.made import for_finetune
from tests.plain_finetune import PlainLoop


def scored_by_transformers(model_folder, data):
    """Mean IoU over objects, by the documented use of the model and its processor."""
    model, processor = Sam2Model.from_pretrained(model_folder), Sam2Processor.from_pretrained(model_folder)
    ious = []
    for path in sorted((data / "images").iterdir()):
        ids = read_mask(data / "masks" / f"{path.stem}.png")
        for number in np.unique(ids)[1:]:
            ys, xs = np.nonzero(ids == number)
            box = [int(xs.min()), int(ys.min()), int(xs.max()), int(ys.max())]
            inputs = processor(images=read_image(path), input_boxes=[[box]], return_tensors="pt")
            with torch.no_grad():
                small = model(**inputs, multimask_output=False).pred_masks
            mask = processor.post_process_masks(small, inputs["original_sizes"])[0][0, 0]
            ious.append(mask_iou(mask.numpy(), ids == number))
    return np.mean(ious)


@pytest.fixture
def encodes(monkeypatch):
    """How many images each call of the encoder was given."""
    calls, features = [], Sam2Model.get_image_features

    def spy(self, pixel_values, **kwargs):
        calls.append(len(pixel_values))
        return features(self, pixel_values, **kwargs)

    monkeypatch.setattr(Sam2Model, "get_image_features", spy)
    return calls


def test_the_checkpoint_loads_in_transformers_and_gives_the_reported_iou(finetune, tiny, tmp_path, losses):
    held_out = tmp_path / "held-out"
    write_cells(held_out, 2, size=200, cells=3)
    for path in held_out.glob("*/*"):  # not square, so that a prompt stretched wrongly would show
        Image.open(path).crop((0, 0, 200, 150)).save(path)
    state = finetune(val_data=str(held_out), epochs=6, lr=3e-3)
    results = state.results
    assert state.status == "ok"
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
    assert results["iou_after"] > results["iou_before"]
    assert results["iou_before"] == pytest.approx(scored_by_transformers(tiny, held_out), abs=1e-3)
    assert results["iou_after"] == pytest.approx(scored_by_transformers(results["checkpoint"], held_out), abs=1e-3)
    assert results["samples_per_s"] > 0
    assert (results["train_objects"], results["val_objects"], results["steps"]) == (10, 6, 60)
    assert sorted(path.name for path in state.folder.artifacts.iterdir()) == [
        "checkpoint",
        "finished.json",
        "overlays",
        "review",
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3},
        {"cache_ram": 0},
        {"cache_ram": 0, "cache_disk": 0},
        {"cache_embeddings": False, "batch_size": 3},
        {"workers": 2},
        {"workers": 2, "cache_embeddings": False, "shared_memory": True},
    ],
    ids=str,
)
def test_every_path_gives_the_losses_of_a_plain_loop(finetune, tiny, cells, losses, options):
    assert finetune(val_fraction=0, **options).status == "ok"
    images = for_finetune(cells)[0].train
    plain = PlainLoop(Sam2Model.from_pretrained(tiny), Sam2Processor.from_pretrained(tiny), images, lr=1e-3)
    expected = [loss for epoch in range(2) for loss in plain.epoch(epoch, options.get("batch_size", 1))]
    assert losses == pytest.approx(expected, abs=2e-4)


def test_each_image_is_encoded_once_and_not_at_all_by_the_next_run(finetune, encodes):
    assert finetune(epochs=3).results["cache"]["in_ram"] == 5
    assert sum(encodes) == 5
    assert finetune(lr=1e-5).results["cache"]["reused"] == 5
    assert sum(encodes) == 5


def test_the_cache_grows_only_while_the_run_says_that_it_is_filling(finetune, monkeypatch):
    facts, said, info, hold = {}, [], Reporter.info, EmbeddingCache._hold
    monkeypatch.setattr(Reporter, "info", lambda self, **new: facts.update(new) or info(self, **new))
    monkeypatch.setattr(EmbeddingCache, "_hold", lambda *args: said.append(facts["filling_cache"]) or hold(*args))
    for _ in ("from the encoder", "from disk"):
        assert finetune(epochs=1).info["filling_cache"] is False
    assert said == [True] * 10


def test_another_model_or_a_changed_image_is_encoded_again(finetune, cells):
    finetune(epochs=1)
    assert finetune(epochs=1, weights="random").results["cache"]["reused"] == 0
    path = cells / "images" / "cells-01.jpg"
    Image.fromarray(255 - read_image(path)).save(path)
    assert finetune(epochs=1).results["cache"]["reused"] == 4


def test_a_cache_too_small_keeps_to_its_limits_and_says_so(finetune, home):
    each = finetune(epochs=1, cache_disk=0).results["cache"]["ram_bytes"] // 5
    state = finetune(cache_ram=each, cache_disk=int(2.5 * each))
    cache = state.results["cache"]
    assert (state.status, cache["in_ram"], cache["on_disk"], cache["ram_bytes"]) == ("ok", 1, 2, each)
    assert sum(path.stat().st_size for path in home.glob("cache/embeddings/*")) <= 2.5 * each
    assert any("no room for 2 of 5 images" in warning for warning in state.warnings)


@pytest.mark.parametrize("train", ["decoder", "all"])
def test_only_what_is_trained_changes(finetune, tiny, train):
    tuned = Sam2Model.from_pretrained(finetune(train=train, epochs=1, prompt="point").results["checkpoint"])
    stock = Sam2Model.from_pretrained(tiny).state_dict()
    changed = {name.split(".")[0] for name, tensor in tuned.state_dict().items() if not tensor.equal(stock[name])}
    others = {"vision_encoder", "prompt_encoder", "no_memory_embedding"} if train == "all" else set()
    assert changed == {"mask_decoder", *others}


def test_overlays_are_saved_and_sent_as_previews(finetune):
    state = finetune(val_fraction=0.4, overlays=1)
    assert sorted(path.suffixes[0] for path, _ in state.previews) == [".after", ".before", ".labels"]
    assert all(read_image(path).shape == (96, 96, 3) and path.parent in state.artifacts for path, _ in state.previews)
    assert any("after, IoU 0." in caption for _, caption in state.previews)


def test_random_weights_are_labelled_wherever_they_show(finetune):
    state = finetune(weights="random", epochs=1)
    assert state.results["weights"] == "random"
    assert any("random" in warning for warning in state.warnings)
    assert all("random weights" in caption for _, caption in state.previews)
    assert json.loads(Path(state.results["checkpoint"], "training.json").read_text())["weights"] == "random"


def test_with_nothing_held_out_there_is_no_iou(finetune):
    results = finetune(val_fraction=0, epochs=1).results
    assert results["iou_before"] is None
    assert results["iou_after"] is None


def test_held_out_images_that_are_also_trained_on_are_pointed_out(finetune, cells):
    assert any(
        "in more than one split 5 times" in warning for warning in finetune(val_data=str(cells), epochs=1).warnings
    )


def test_a_folder_of_train_and_val_is_split_as_it_is(finetune, cells, tmp_path):
    shutil.copytree(cells, tmp_path / "set" / "Train")
    write_cells(tmp_path / "set" / "valid", 1, size=64, cells=1)
    results = finetune(data=str(tmp_path / "set"), epochs=1).results
    assert (results["train_objects"], results["val_objects"]) == (10, 1)


def test_splits_inside_the_image_and_mask_folders_are_kept_apart(finetune, cells):
    for path in list(cells.glob("*/*")):
        folder = path.parent / {"cells-01": "val", "cells-02": "val", "cells-03": "test"}.get(path.stem, "train")
        folder.mkdir(exist_ok=True)
        path.rename(folder / path.name)
    results = finetune(epochs=1).results
    assert (results["train_objects"], results["val_objects"]) == (4, 4)


def test_empty_masks_are_skipped_and_counted(finetune, cells):
    Image.new("L", (96, 96)).save(cells / "masks" / "cells-02.png")
    state = finetune(epochs=1)
    assert (state.status, state.results["empty_masks"], state.results["objects"]) == ("ok", 1, 8)


def test_bad_data_ends_the_run_before_the_first_step(finetune, cells, losses):
    Image.new("L", (50, 96), 1).save(cells / "masks" / "cells-05.png")
    state = finetune()
    assert (state.exit_code, losses) == (2, [])
    assert "cells-05.png are 50x96" in state.cause.message


def test_a_non_finite_loss_names_its_step_though_losses_are_read_late(finetune, monkeypatch):
    calls, loss = [], sam2_training.mask_loss

    def goes_wrong(logits, targets):
        calls.append(None)
        return loss(logits, targets) * (math.nan if len(calls) == 11 else 1)

    monkeypatch.setattr(sam2_training, "mask_loss", goes_wrong)
    monkeypatch.setattr(step_meter, "READ_EVERY_S", 3600)
    state = finetune()
    assert (state.status, state.exit_code) == ("failed", 1)
    assert "nan at step 11, in epoch 2" in state.cause.message
    assert len(calls) == 16
    saved = torch.load(state.folder.artifacts / "resume.pt")
    assert saved["progress"]["steps"] == 8
    assert all(tensor.isfinite().all() for tensor in saved["parameters"].values())


def test_a_rate_far_too_high_fails_the_run(finetune):
    state = finetune(lr=1e20)
    assert state.status == "failed"
    assert "at step 2" in state.cause.message
    assert state.results["checkpoint"] is None


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_autocast_trains(finetune, losses, precision):
    state = finetune(precision=precision, epochs=1, batch_size=4)
    assert (state.status, state.results["precision"], len(losses)) == ("ok", precision, 2)


def test_the_memory_check_preset_passes_and_shows_every_stage(run_workload, tiny):
    state = run_workload("sam2-memory-check", preset=True, model=str(tiny), generate=6, generate_size=128)
    assert [(check.name, check.passed) for check in state.checks] == [("no-worker-copies", True)]
    assert list(state.results["ram_by_stage_bytes"]) == ["start", "dataset", "loader", "model", "epoch 1", "epoch 2"]
    assert state.results["steps"] == 6


def test_too_little_shared_memory_for_the_samples_is_refused(finetune, monkeypatch, tmp_path):
    monkeypatch.setattr(samples, "SHM_FOLDER", tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=64_000, free=1000))
    cause = finetune(shared_memory=True).cause
    assert cause.kind == "shm-full"
    assert "8 samples need" in cause.message


def test_the_preset_for_own_data_asks_for_it():
    with pytest.raises(InputError, match="--set data="):
        resolve(load_preset("sam2-finetune"))


@pytest.mark.parametrize("form", ["", "annotations.json"])
def test_voc_trains_on_twelve_objects_in_either_form(finetune, test_data, form):
    state = finetune(data=str(test_data / "voc" / form), epochs=1)
    assert (state.status, state.results["objects"]) == ("ok", 12)


@pytest.mark.weights
def test_real_weights_learn_the_quickstart_task(run_workload):
    results = run_workload("quickstart", preset=True, generate=2, epochs=8, lr=1e-4, validate_every=0).results
    assert results["iou_after"] > results["iou_before"] + 0.15


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"cache_ram": 0}, {"train": "all"}, {"precision": "fp16"}], ids=str)
def test_training_on_cuda_lowers_the_loss(finetune, losses, options):
    state = finetune(device="cuda", epochs=8, lr=3e-3, **options)
    assert state.status == "ok"
    assert np.mean(losses[-8:]) < np.mean(losses[:8])
