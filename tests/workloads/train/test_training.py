import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from segtui.errors import InputError
from segtui.inference.tiling import predict
from segtui.metrics.confusion import Confusion
from segtui.models.semantic.encoders import FrozenEncoder
from segtui.models.semantic.loading import load_semantic
from segtui.workloads.train import budget
from tests.tiny import save_tiny_sam2
from tests.tiny_semantic import save_tiny_segformer
from tests.workloads.train.conftest import draw_shapes


def miou_of(checkpoint, folder):
    model = load_semantic(checkpoint)
    confusion = Confusion(model.objective.classes)
    for path in sorted((folder / "images").iterdir()):
        truth = np.array(Image.open(folder / "masks" / path.name), np.int16)
        confusion.add(truth, predict(model, np.array(Image.open(path))).labels)
    return confusion.miou


def test_it_learns_and_both_checkpoints_give_their_reported_scores(train, write_shapes, tiny_encoder, tmp_path):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    held_out = write_shapes(3, "held-out", (70, 90))
    state = train(model=str(encoder), val_data=str(held_out), epochs=15)
    results = state.results
    assert (state.status, results["steps"]) == ("ok", 90)
    assert results["miou"] > 0.85 and results["miou"] == state.series("val_miou").summary()["max"]
    assert [each["id"] for each in results["per_class"]] == [0, 3, 7]
    assert "optimistic" in results["note"]
    assert state.series("val_loss") and sum(name.startswith("val_iou/") for name in state.series_names) == 3
    assert state.previews and (state.folder.artifacts / "review").is_dir()

    shutil.rmtree(encoder)
    assert miou_of(results["checkpoint"], held_out) == pytest.approx(results["miou"], abs=1e-4)
    assert miou_of(results["last_checkpoint"], held_out) == pytest.approx(results["last_miou"], abs=1e-4)
    assert sorted(path.name for path in Path(results["checkpoint"]).iterdir()) == ["model.safetensors", "segtui.json"]


def test_the_best_checkpoint_outlives_later_and_worse_weights(train, write_shapes, monkeypatch):
    monkeypatch.setattr("segtui.training.semantic.steps.rate_factor", lambda share: 1 if share < 0.9 else -30)
    held_out = write_shapes(2, "held-out", (70, 90))
    results = train(val_data=str(held_out), epochs=8).results
    assert results["best_step"] < results["steps"] and results["last_miou"] < results["miou"]
    assert miou_of(results["checkpoint"], held_out) == pytest.approx(results["miou"], abs=1e-4)


def test_each_tile_is_encoded_once_and_a_later_run_reuses_it(train, monkeypatch):
    calls, forward = [], FrozenEncoder.forward
    monkeypatch.setattr(FrozenEncoder, "forward", lambda *args: calls.append(1) or forward(*args))
    train()
    assert len(calls) == 10
    train()
    assert len(calls) == 10


@pytest.mark.parametrize("kind", ["sam2", "smp", "transformers"])
def test_other_models_train_and_open_again(train, write_shapes, tmp_path, kind):
    options = {
        "sam2": lambda: {"model": str(save_tiny_sam2(tmp_path / "sam2"))},
        "smp": lambda: {"model": "FPN:mobilenetv3_small_050", "weights": "random"},
        "transformers": lambda: {"model": str(save_tiny_segformer(tmp_path / "segformer", names="abcde"))},
    }[kind]()
    held_out = write_shapes(2, "held-out", (70, 90))
    state = train(val_data=str(held_out), epochs=1, **options)
    assert state.status == "ok", state.cause
    assert miou_of(state.results["checkpoint"], held_out) == pytest.approx(state.results["miou"], abs=1e-4)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("unett:resnet18", 'Did you mean "unet"'),
        ("unet:resnet19", "timm has no encoder"),
        ("pan:test-resnet", "cannot take an image of 64x64 px"),
    ],
)
def test_a_mistyped_model_is_named(train, model, said):
    state = train(model=model, weights="random")
    assert state.exit_code == 2 and said in f"{state.cause.message} {state.cause.advice}"


@pytest.mark.parametrize("model", ["unet", "dinov2-small"])
def test_a_name_that_is_neither_a_run_nor_a_model_is_refused_at_the_launch(train, model):
    with pytest.raises(InputError, match=r"neither a run nor.*facebook/dinov2-small.*unet:resnet18"):
        train(model=model)


def test_large_images_are_tiled_and_small_ones_padded(train, write_shapes):
    data = write_shapes(3, shape=(100, 1300))
    for part, pixels in zip(("images", "masks"), draw_shapes(9, (30, 30)), strict=True):
        Image.fromarray(pixels).save(data / part / "small.png")
    state = train(data=data, val_fraction=0, epochs=1)
    assert (state.status, state.results["miou"], state.results["cache"]["in_ram"]) == ("ok", None, 3 * 3 + 1)


def test_the_checkpoint_remembers_bands_and_their_scaling(train, tmp_path):
    for part in ("images", "masks"):
        (tmp_path / "deep" / part).mkdir(parents=True)
    for number in range(5):
        photo, labels = draw_shapes(number)
        bands = np.dstack([np.zeros((64, 80, 2)), photo * 30.0 + 1000]).astype(np.float32)
        tifffile.imwrite(tmp_path / f"deep/images/{number}.tif", bands, photometric="minisblack", planarconfig="contig")
        Image.fromarray(labels).save(tmp_path / f"deep/masks/{number}.png")
    model = load_semantic(train(data=tmp_path / "deep", bands="3,5", epochs=10).results["checkpoint"])
    intensity = model.preprocessing.intensity
    assert intensity.bands == (2, 4) and 1000 < intensity.low[0] < 2200
    assert (predict(model, bands).labels == labels).mean() > 0.95


def test_a_volume_is_trained_on_or_held_out_whole(train, tmp_path):
    for volume in range(3):
        photos, labels = zip(*(draw_shapes(10 * volume + index) for index in range(4)), strict=True)
        for part, stack in (
            ("images", np.stack(photos, -1)[:, :, 0].astype(np.int16)),
            ("masks", np.stack(labels, -1)),
        ):
            (tmp_path / "scans" / part).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(stack, np.eye(4)), tmp_path / "scans" / part / f"{volume}.nii.gz")
    results = train(data=tmp_path / "scans", epochs=1).results
    assert (results["train_images"], results["val_images"], results["groups"]) == (2, 1, 3)


def test_named_groups_are_held_out_whole_and_the_checkpoint_records_them(train, write_shapes):
    data = write_shapes(9)
    for path in list(data.glob("*/*.png")):
        path.rename(path.with_stem(f"{'abc'[int(path.stem) % 3]}{path.stem}"))
    results = train(data=data, group_by="[abc]", epochs=1).results
    assert (results["train_images"], results["val_images"], results["groups"]) == (6, 3, 3)
    assert json.loads((Path(results["checkpoint"]) / "segtui.json").read_text())["labels"]["group_by"] == "[abc]"


def test_the_cache_keeps_to_its_budget_and_spilling_changes_nothing(train, write_shapes):
    data = write_shapes(40)
    roomy, tight = train(data=data), train(data=data, cache_ram="200kB")
    assert roomy.results["cache"]["ram_bytes"] > 1_000_000 and tight.results["cache"]["ram_bytes"] <= 200_000
    assert tight.results["per_class"] == roomy.results["per_class"]


def test_a_full_cache_is_named(train):
    state = train(cache_ram="200kB", cache_disk=0)
    assert state.status == "ok" and any("room in the cache for" in warning for warning in state.warnings)
    assert "no room for even one image" in train(cache_ram=0, cache_disk=0).cause.message


def test_against_a_clock_it_ends_by_itself_and_says_what_there_was_no_time_for(train, monkeypatch):
    monkeypatch.setattr(budget, "LATEST_SHARE", 0)
    monkeypatch.setattr(budget, "LEAST_SHARE", 0)
    monkeypatch.setattr(budget, "LEAST_SCORING_S", 0)
    monkeypatch.setattr(budget, "SCORING_SHARE", 0)
    state = train(epochs=None, train_time=1)
    assert (state.status, state.results["train_images"], state.results["val_images"]) == ("ok", 1, 1)
    assert state.results["steps"] >= 10 and state.results["last_miou"] is not None
    assert sum("There was time" in warning for warning in state.warnings) == 2
    stored = json.loads((Path(state.results["checkpoint"]) / "segtui.json").read_text())
    assert len(stored["trained_on"]) == 1


def test_one_class_or_one_image_is_refused(train, write_shapes):
    assert "only one class" in train(ignore="3,7").cause.message
    assert "only one image" in train(data=write_shapes(1, "single")).cause.message
    assert train(data=write_shapes(1, "single"), val_fraction=0, epochs=1).status == "ok"


def test_a_loss_that_diverges_fails_the_run_and_leaves_the_best_weights(train, write_shapes, monkeypatch):
    assert train(lr=1e30).cause.kind == "non-finite-loss"
    monkeypatch.setattr("segtui.training.semantic.steps.rate_factor", lambda share: 1 if share < 0.6 else 1e35)
    held_out = write_shapes(2, "held-out", (70, 90))
    state = train(val_data=str(held_out))
    assert (state.cause.kind, state.results["best_step"]) == ("non-finite-loss", 6)
    assert miou_of(state.results["checkpoint"], held_out) == pytest.approx(state.results["miou"], abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("model", [None, "unet:resnet18"])
def test_on_cuda_it_learns_in_bf16_and_repeats(train, model):
    options = {"device": "cuda", "epochs": 30} | ({"model": model, "weights": "random"} if model else {})
    first, second = train(**options).results, train(**options).results
    torch.use_deterministic_algorithms(False)
    assert (first["precision"], first["cache"]["ram_bytes"]) == ("bf16", 0)
    assert first["miou"] > 0.8 and first["per_class"] == second["per_class"]


@pytest.mark.gpu
def test_on_cuda_a_step_never_waits_for_the_device(train, monkeypatch):
    from segtui.training.semantic.crops import CropSampler
    from segtui.training.semantic.steps import SemanticSteps

    def without_sync(function):
        def strict(*args):
            torch.cuda.set_sync_debug_mode("error")
            try:
                return function(*args)
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return strict

    for owner, name in ((CropSampler, "batch"), (SemanticSteps, "backward"), (SemanticSteps, "update")):
        monkeypatch.setattr(owner, name, without_sync(getattr(owner, name)))
    assert train(device="cuda", epochs=None, train_time=4).status == "ok"
