import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.segmentation import expand_labels

from segtui import load_model
from segtui.data.cultures import write_coco
from segtui.data.instances import Instances
from segtui.inference.onnx_export import export_onnx
from segtui.metrics.matching import match
from segtui.models.semantic.loading import load_semantic
from segtui.worker.job import Job
from tests.tiny_volumes import save_stack
from tests.workloads.train.conftest import weights

SCORES = ("object_f1", "count_error", "mask_ap")


def draw_pairs(seed, shape):
    """Balls that touch in pairs, each brightest in its middle. It gives the image and the balls' numbers."""
    rng, seeds = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    cell = np.array([*[16] * (len(shape) - 1), 26])
    for number, corner in enumerate(np.argwhere(np.ones(shape // cell)) * cell):
        centre = corner + rng.integers(7, 10, len(shape))
        seeds[*centre], seeds[*centre[:-1], centre[-1] + 9] = 2 * number + 1, 2 * number + 2
    distances, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    image = np.where(distances < 5.5, 230 - 20 * distances, 30) + rng.normal(0, 4, shape)
    return image.astype(np.uint8), seeds[*nearest] * (distances < 5.5)


@pytest.fixture
def write_pairs(tmp_path):
    def write(shape=(64, 80), renumber=lambda numbers: numbers):
        for seed in range(5):
            image, numbers = draw_pairs(seed, shape)
            for part, pixels in (("images", image), ("masks", renumber(numbers))):
                (folder := tmp_path / "pairs" / part).mkdir(parents=True, exist_ok=True)
                if len(shape) == 2:
                    Image.fromarray(pixels).save(folder / f"{seed}.png")
                else:
                    save_stack(folder / f"{seed}.tif", pixels, microns=(1, 1, 1))
        return {"data": tmp_path / "pairs", "mask_values": "objects"}

    return write


@pytest.mark.parametrize("shape", [(64, 80), (16, 32, 52)])
def test_it_parts_what_touches_and_evaluate_and_python_agree(train, write_pairs, run_workload, shape):
    data = write_pairs(shape)
    in_3d = {"model": "auto", "crop": None, "batch_size": 2, "precision": "fp32"} if len(shape) == 3 else {}
    results = train(**data, **in_3d, epochs=20).results
    assert (results["task"], results["object_f1"], results["count_error"]) == ("objects", 1, 0)
    (_, numbers), (image,) = draw_pairs(0, shape), data["data"].glob("images/0.*")
    assert len(load_model(results["checkpoint"], "cpu").objects(image)) == numbers.max()
    scored = run_workload("evaluate", model=results["checkpoint"], **data).results
    assert [scored[key] for key in SCORES] == pytest.approx([results[key] for key in SCORES], abs=1e-3)


def test_a_resumed_run_has_the_weights_and_the_rules_of_an_unbroken_one(train, write_pairs, interrupt):
    unbroken = train(**(data := write_pairs()), epochs=3)
    interrupt(9, Job.request_stop)
    resumed = train(resume=train(**data, epochs=3))
    assert resumed.status == "ok" and weights(resumed) == weights(unbroken)
    for name in ("checkpoint", "last_checkpoint"):
        first, second = (json.loads(Path(one.results[name], "segtui.json").read_text()) for one in (unbroken, resumed))
        assert first["objects"] == second["objects"]


def test_conf_leaves_out_the_less_sure_objects(train, write_pairs, run_workload, tmp_path):
    data = write_pairs()
    given = {"model": train(**data, epochs=6).results["checkpoint"], "data": data["data"] / "images"}
    usual, none = (run_workload("predict", **given, conf=conf, output=tmp_path / str(conf)) for conf in (None, 1.0))
    assert usual.results["objects"] > 0 == none.results["objects"]


def test_the_task_can_be_classes_but_not_objects_that_the_labels_lack(train, write_pairs):
    results = train(**write_pairs(), task="classes").results
    assert results["task"] == "classes" and results.get("object_f1") is None
    assert "these give only classes" in train(task="objects").cause.message


def test_a_volume_needs_a_3d_network_and_numbers_that_hold_through_its_slices(train, write_pairs):
    assert "sees one slice at a time" in train(**write_pairs((16, 32, 52))).cause.message
    shifts = np.arange(16, dtype=np.uint8)[:, None, None]
    by_slice = write_pairs((16, 32, 52), lambda numbers: (numbers > 0) * ((numbers + shifts) % 8 + 1))
    assert "change their numbers from slice to slice" in train(**by_slice, model="auto").cause.message


def test_the_manual_gets_the_objects_from_an_onnx_file(train, write_pairs, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime", reason="needs the [onnx] extra")
    checkpoint = train(**write_pairs(), epochs=20).results["checkpoint"]
    export_onnx(load_semantic(checkpoint), tmp_path / "model.onnx", (64, 80))
    image, numbers = draw_pairs(9, (64, 80))
    Image.fromarray(image).save(tmp_path / "cells.png")
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[3] / "docs/exports.md").read_text()
    exec(re.search(r"### Objects in ONNX.*?```python\n(.*?)```", manual, re.S)[1], names := {})
    assert len(match(Instances.of_labels(numbers), Instances.of_labels(names["ids"]), 0.75).true) == numbers.max()
    assert names["ids"].max() == numbers.max()


def test_objects_that_were_split_with_no_change_of_class_are_learnt_anew_and_not_resumed(train, tmp_path, interrupt):
    def write(join):
        scenes = {f"{seed}.png": draw_pairs(seed, (64, 80)) for seed in range(5)}
        for name, (image, _) in scenes.items():
            Image.fromarray(image).save(data / name)
        write_coco(
            data, {name: Instances.of_labels((n + join) // (1 + join)) for name, (_, n) in scenes.items()}, ["a"]
        )

    (data := tmp_path / "coco").mkdir()
    write(join=1)
    interrupt(3, Job.request_stop)
    stopped = train(data=data)
    write(join=0)
    assert train(data=data, resume=stopped).cause.message == "The data has changed since this run began."
    assert weights(train(data=data)) == weights(train(data=data, cache_disk=0))


def test_cells_that_fill_their_images_are_learnt(train, write_pairs):
    data = write_pairs(renumber=lambda numbers: expand_labels(numbers, 100))
    assert train(**data, epochs=20).results["object_f1"] > 0.8
    assert "only their objects can be learnt" in train(**data, task="classes").cause.message


def test_a_volume_that_is_painted_on_some_slices_is_learnt_and_scored_on_those(train, write_pairs):
    data = write_pairs((16, 32, 52), lambda numbers: numbers * (np.arange(16) % 4 == 0)[:, None, None].astype(np.uint8))
    given = {"model": "auto", "crop": None, "batch_size": 2, "precision": "fp32", "empty_slices": "unlabelled"}
    assert train(**data, **given, epochs=12).results["object_f1"] > 0.8
