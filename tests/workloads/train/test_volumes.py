import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from segtui import load_model
from segtui.data.rasters import open_raster
from segtui.review.index import read_review
from segtui.training.semantic import plan
from segtui.worker.job import Job
from segtui.workloads.train import task
from tests.predictions import outcomes
from tests.scans import save, whole
from tests.tiny_volumes import ORIENTATIONS, affine_of, boxes, save_stack, save_unplaced, write_scans
from tests.workloads.train.conftest import weights

THICK = {"shape": (4, 48, 40), "spacing": (8, 1, 1)}


@pytest.fixture
def train(run_workload, monkeypatch):
    monkeypatch.setattr(plan, "LEAST_STEPS", 6)
    return lambda **options: run_workload("train", **({"epochs": 1, "precision": "fp32"} | options))


@pytest.fixture(params=["3d", "slices"])
def options(request, tmp_path, tiny_encoder):
    """Each case is stored in another orientation."""
    data = write_scans(tmp_path / "scans", 5, **(THICK if request.param == "slices" else {}))
    for path in data.glob("*/*.nii.gz"):
        nibabel.save(nibabel.load(path).as_reoriented(ORIENTATIONS[11 * int(path.name[4])]), path)
    flat = {"model": tiny_encoder, "scale": 1, "crop": 32, "batch_size": 4}
    return {"data": data, "val_fraction": 0.4} | (flat if request.param == "slices" else {})


def stored(state):
    return json.loads((Path(state.results["checkpoint"]) / "segtui.json").read_text())


def test_it_learns_and_evaluate_and_the_review_agree_with_its_score(train, options, run_workload):
    state = train(**options, epochs=20)
    results = state.results
    assert (state.status, results["train_images"], results["val_images"]) == ("ok", 3, 2)
    assert results["chosen"]["model"] == options.get("model", "unet3d") and results["chosen"]["flips"] == "none"
    assert results["case_dice"] > 0.7
    scored = run_workload("evaluate", model=results["checkpoint"], data=options["data"]).results
    assert scored["case_dice"] == pytest.approx(results["case_dice"], abs=1e-4)
    cases = read_review(state.folder.artifacts).images
    assert len(cases) == 2 and all(one.volume for one in cases)
    assert np.mean([one.score for one in cases]) == pytest.approx(results["case_dice"], abs=1e-4)


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(train, options, interrupt):
    unbroken = train(**options, epochs=2)
    chosen = json.loads((unbroken.folder.artifacts / "plan.json").read_text())["plan"]
    assert chosen["grid"]["window"] or chosen["views"]
    interrupt(8, Job.request_stop)
    stopped = train(**options, epochs=2)
    resumed = train(resume=stopped)
    assert (stopped.status, resumed.status) == ("stopped", "ok") and weights(resumed) == weights(unbroken)


def test_a_further_round_keeps_the_grid_and_refuses_flat_images(train, options, write_shapes):
    one = train(**options)
    two = train(data=options["data"], model="last")
    for key in ("architecture", "held_out"):
        assert stored(two)[key] == stored(one)[key]
    assert stored(two)["preprocessing"]["grid"] == stored(one)["preprocessing"]["grid"]
    assert "learnt from volumes" in train(data=write_shapes(3), model="last", earlier_data=False).cause.message


def test_the_live_overlay_shows_a_slice_with_labels(train, tmp_path, monkeypatch):
    for number in range(3):
        image, labels = np.pad(boxes(number, (3, 24, 20)), ((0, 0), (12, 1), (0, 0), (0, 0)))
        save(tmp_path / f"images/{number}.nii", image, affine_of())
        save(tmp_path / f"masks/{number}.nii", labels, affine_of())
    photos, draw = [], task.class_overlay
    monkeypatch.setattr(task, "class_overlay", lambda photo, *rest: photos.append(photo) or draw(photo, *rest))
    state = train(data=tmp_path, empty_slices="background")
    assert len(photos) > 2 and all(photo.max() > 100 for photo in photos)  # the other slices are black
    assert state.previews and all(Image.open(path).size for path, _ in state.previews)


@pytest.mark.parametrize("scale", [None, 0.5])
def test_volumes_that_are_labelled_on_a_few_slices_are_learnt(train, tmp_path, scale):
    for number in range(4):
        image, labels = (np.repeat(part, 24, 0) for part in boxes(number, (1, 24, 20)))
        labels[np.isin(np.arange(24), (0, 8, 16), invert=True)] = 0
        save(tmp_path / f"images/{number}.nii", image, affine_of())
        save(tmp_path / f"masks/{number}.nii", labels, affine_of())
    results = train(data=tmp_path, empty_slices="unlabelled", scale=scale, epochs=20).results
    found = load_model(results["checkpoint"], "cpu").predict(tmp_path / "images/3.nii")
    truth = boxes(3, (1, 24, 20))[1] > 0
    assert results["chosen"]["model"] == "unet3d" and results["case_dice"] > 0.5
    assert ((found > 0) & truth).sum() > 0.7 * 24 * truth.sum()  # so the slices between were not taken for background


def test_a_model_that_is_named_settles_the_kind(train, tmp_path, tiny_encoder, write_shapes):
    thick = train(data=write_scans(tmp_path / "thick", 2, **THICK), model="unet3d")
    thin = train(data=write_scans(tmp_path / "thin", 2, (14, 32, 32)), model=tiny_encoder, scale=1, batch_size=2)
    assert [stored(state)["preprocessing"]["grid"]["neighbours"] for state in (thick, thin)] == [None, 1]
    assert "is a flat image" in train(data=write_shapes(), model="unet3d").cause.message


def test_a_flat_image_among_scans_is_named(train, tmp_path):
    write_scans(tmp_path, 2)
    for folder, stack in zip(("images", "masks"), boxes(5), strict=True):
        Image.fromarray(stack[len(stack) // 2].astype(np.uint8)).save(tmp_path / folder / "flat.png")
    assert "flat.png is a flat image" in train(data=tmp_path).cause.message


def test_dicom_series_are_trained_on_and_predicted(train, run_workload, tmp_path):
    data = write_scans(tmp_path / "scans", 3, spacing=(1.5, 1, 1), suffix="")
    checkpoint = train(data=data, epochs=3).results["checkpoint"]
    state = run_workload("predict", model=checkpoint, data=data / "images", output=tmp_path / "out")
    assert outcomes(state) == {"done": 3}
    expected = load_model(checkpoint, "cpu").predict(save(tmp_path / "a.nii", boxes(0)[0], affine_of((1.5, 1, 1))))
    assert expected.any() and np.array_equal(whole(open_raster(tmp_path / "out/case0.nii.gz")), expected)


@pytest.mark.parametrize("odd", range(3))
@pytest.mark.parametrize("fault", ["no usable orientation", "no usable voxel size", "has voxels of"])
def test_one_volume_that_can_not_be_aligned_is_named_whether_or_not_it_is_held_out(train, tmp_path, fault, odd):
    write_scans(tmp_path, 3)
    for part, stack in zip(("images", "masks"), boxes(odd), strict=True):
        (path := tmp_path / part / f"case{odd}.nii.gz").unlink()
        if "orientation" in fault:
            save_unplaced(path, stack)
        elif "size" in fault:
            save_stack(path.with_name(f"case{odd}.tif"), stack)
        else:
            save(path, stack, affine_of((1000, 1000, 1000)))
    cause = train(data=tmp_path).cause
    assert cause.kind == "bad-input" and f"case{odd}" in cause.message and fault in cause.message
    assert "allow_unlike" not in repr(cause)


def test_scans_that_all_lack_an_orientation_are_taken_as_stored_with_a_warning(train, tmp_path):
    for number in range(2):
        for part, stack in zip(("images", "masks"), boxes(number), strict=True):
            save_unplaced(tmp_path / part / f"{number}.nii", stack)
    state = train(data=tmp_path)
    assert state.status == "ok" and any("no usable orientation" in warning for warning in state.warnings)
    assert stored(state)["preprocessing"]["grid"]["directions"] is None


@pytest.mark.parametrize(
    ("axes", "microns", "kind", "samples"),
    [
        ("ZYX", None, "head", 1),
        ("ZCYX", (1, 1, 1), "volume", 1),
        ("TZYX", (1, 1, 1), "volume", 2),
        ("TYX", None, 0, 16),
    ],
)
def test_tiff_stacks_are_volumes_along_z_and_never_along_time(
    train, run_workload, tmp_path, tiny_encoder, axes, microns, kind, samples
):
    for number in range(2):
        (image, labels), (later, more) = boxes(number, (16, 32, 32)), boxes(9 - number, (16, 32, 32))
        if axes == "TZYX":
            image, labels = np.stack([image, later]), np.stack([labels, more])
        image = np.stack([image, later], 1) if "C" in axes else image
        save_stack(tmp_path / f"set/images/{number}.tif", image, axes, microns)
        save_stack(tmp_path / f"set/masks/{number}.tif", labels, axes.replace("C", ""), microns)
    state = train(data=tmp_path / "set", **({} if microns else {"model": tiny_encoder, "scale": 1, "batch_size": 2}))
    results, checkpoint, score = state.results, stored(state), "case_dice" if kind else "miou"
    assert (results["train_images"], results["val_images"]) == (samples, samples)
    assert ("grid" in checkpoint["preprocessing"] and checkpoint["architecture"]["kind"]) == kind
    assert any("no usable voxel size" in warning for warning in state.warnings) == (axes == "ZYX")
    scored = run_workload("evaluate", model=results["checkpoint"], data=tmp_path / "set").results
    assert scored[score] == pytest.approx(results[score], abs=1e-4)
    run_workload("predict", model=results["checkpoint"], data=tmp_path / "set/images", output=tmp_path / "out")
    assert whole(open_raster(tmp_path / "out/1.tif")).size == labels.size


def test_two_ranks_train_one_3d_network(segtui, tmp_path):
    done = segtui("train", write_scans(tmp_path, 10), "--procs", 2, "--set", "epochs=1", "--json").json
    results = done["results"]
    assert (done["status"], results["train_images"], results["chosen"]["model"]) == ("ok", 8, "unet3d")
    assert results["case_dice"] > 0.5


@pytest.mark.gpu
def test_on_cuda_volumes_are_learnt_and_the_cpu_gives_the_same_score(train, options, run_workload):
    results = train(**options, device="cuda", precision="auto", epochs=30).results
    torch.use_deterministic_algorithms(False)
    scored = run_workload("evaluate", model=results["checkpoint"], data=options["data"]).results
    assert results["case_dice"] > 0.7 and scored["case_dice"] == pytest.approx(results["case_dice"], abs=0.02)
