"""The masks that `predict` writes for a model that is never wrong score 1, wherever they and the images lie."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from segtui.data.labels.shapes import packed
from segtui.data.prediction import Prediction
from segtui.data.rle import RunMask
from tests.predictions import Silent
from tests.workloads.evaluate.conftest import photo, save, scene

COLOURS = np.uint8([(0, 0, 0), (0, 0, 250), (0, 250, 0), *[(250, 0, 0)] * 7])


@pytest.fixture
def round_trip(run_workload, monkeypatch, tmp_path):
    def run(data, images, output, scored=None):
        dataset = open_dataset(LabelOptions(data=data), Silent())
        answers = {one.read_raw().tobytes(): one.read_labels() for case in dataset.cases for one in case.slices}

        def predict(frame, **_):
            return Prediction(answers[frame.read((0, 0, *frame.shape)).tobytes()])

        model = SimpleNamespace(classes=dataset.classes, predict=predict)
        monkeypatch.setattr("segtui.workloads.predict.model.open_predictor", lambda *_, **__: model)
        (tmp_path / "model").mkdir(exist_ok=True)
        options = {"data": images, "output": output, "formats": "png,coco,labelme"}
        made = run_workload("predict", model=str(tmp_path / "model"), **options)
        assert made.status == "ok", made.cause
        for predictions in (output, output / "coco.json"):
            state = run_workload("evaluate", data=scored or data, predictions=predictions)
            assert state.results["miou"] == 1, state.cause
            assert not any("label files themselves" in warning for warning in state.warnings)
        return made

    return run


def write_coco(data, names):
    images, annotations = [], []
    for number, name in enumerate(names):
        save(data / "images" / name, photo(number))
        images.append({"id": number, "file_name": name, "height": 40, "width": 60})
        rle = packed(RunMask.from_array(scene(number) == 1))
        segmentation = rle | {"counts": rle["counts"].decode()}
        annotations.append({"id": number, "image_id": number, "category_id": 4, "segmentation": segmentation})
    document = {"images": images, "annotations": annotations, "categories": [{"id": 4, "name": "square"}]}
    (data / "annotations.json").write_text(json.dumps(document))
    return data


def test_a_split_that_lacks_a_colour_keeps_the_others_apart(round_trip, tmp_path):
    for number, split in enumerate(("train", "val")):
        save(tmp_path / f"data/{split}/images/a.png", photo(number))
        save(tmp_path / f"data/{split}/masks/a.png", COLOURS[np.where(scene(0) == number, 0, scene(0))])
    round_trip(tmp_path / "data", tmp_path / "data/val/images", tmp_path / "out", scored=tmp_path / "data/val")


def test_images_are_told_apart_by_suffix_and_by_the_order_of_their_folders(round_trip, tmp_path):
    data = write_coco(tmp_path / "data", ["a.png", "a.bmp", "1/2/b.png", "2/1/b.png", "1/1/b.png", "1/b.png"])
    round_trip(data, data / "images", tmp_path / "out")


@pytest.mark.parametrize("output", ["images/predicted", "out"])
def test_an_output_within_the_dataset_is_neither_images_nor_labels(round_trip, data, tmp_path, output):
    round_trip(data, data / "val/images", data / "val" / output)
    assert round_trip(data, data / "val/images", tmp_path / "again").results["items"] == 6


def test_predicted_masks_are_labels_only_when_they_are_named(round_trip, run_workload, tmp_path):
    data = write_coco(tmp_path / "data", ["a.png", "b.png"])
    round_trip(data, data / "images", data / "masks")
    assert run_workload("check-data", data=data).results["format"] == "coco"
    (data / "annotations.json").unlink()
    assert f"masks={data / 'masks'}" in run_workload("check-data", data=data).cause.advice
    assert run_workload("check-data", data=data, masks=data / "masks").results["images"] == 2


def test_predicted_outlines_do_not_join_those_that_were_drawn(round_trip, tmp_path):
    save(tmp_path / "data/a.png", photo(0))
    shapes = [{"label": "square", "shape_type": "rectangle", "points": [[5, 5], [20, 20]]}]
    (tmp_path / "data/a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    round_trip(tmp_path / "data", tmp_path / "data", tmp_path / "data/predicted")


def test_a_palette_that_was_never_filled_in_is_read_by_its_indices(evaluate, predict, data):
    folder, ids = predict(), np.full((40, 60), 2, np.uint8)
    save(data / "val/masks/v0.png", ids)
    picture = Image.fromarray(ids)
    picture.putpalette(bytes(768))
    picture.save(folder / "v0.png")
    assert evaluate(predictions=folder).results["miou"] == 1
