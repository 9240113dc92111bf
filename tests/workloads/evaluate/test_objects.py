import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile

from segtui.data.classes import Class
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.report.comparison.build import compare, compare_runs
from segtui.report.comparison.table import comparison_text
from segtui.report.comparison.variants import arms_of
from tests.predictions import save_model
from tests.workloads.evaluate.conftest import photo, save

LEADING = ("object_f1", "count_error", "mask_ap")


def cells(count):
    """A row of squares, of which the first two touch."""
    numbers = np.zeros((40, 60), np.uint16)
    for number, left in enumerate((2, 10, 21, 31, 41, 51)[:count], 1):
        numbers[5:13, left : left + 8] = number
    return numbers


def merged(numbers):
    return np.maximum(numbers, 2 * (numbers > 0)).astype(np.uint16) - (numbers > 0)


@pytest.fixture
def folder(tmp_path):
    def write(name, change=lambda numbers: numbers, ending=".png"):
        for count in range(3, 7):
            save(tmp_path / name / f"c{count}{ending}", change(cells(count)))
        return tmp_path / name

    return write


@pytest.fixture
def numbered(run_workload, folder):
    data = folder("cells/masks").parent
    for count in range(3, 7):
        save(data / f"images/c{count}.png", photo(count))
    return lambda **options: run_workload("evaluate", data=data, mask_values="objects", **options)


@pytest.fixture
def coco(run_workload, tmp_path):
    """The same objects, which take turns in being of each class."""

    def evaluate(classes, **options):
        images, annotations = [], []
        for count in range(3, 7):
            save(tmp_path / f"coco/c{count}.png", photo(count))
            images.append({"id": count, "file_name": f"c{count}.png", "height": 40, "width": 60})
            for place, mask in enumerate(Instances.of_labels(cells(count)).masks):
                about = {"id": len(annotations) + 1, "image_id": count, "category_id": place % min(classes, 2) + 1}
                annotations.append(about | mask.to_coco())
        categories = [{"id": number + 1, "name": f"kind {name}"} for number, name in enumerate("abcdefgh"[:classes])]
        path = tmp_path / "coco/labels.json"
        path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
        return run_workload("evaluate", data=path, **options)

    return evaluate


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_label_images_lead_with_the_scores_of_objects(numbered, folder):
    state = numbered(predictions=folder("merged", merged))
    results = state.results
    assert results["miou"] == 1 and results["object_f1"] == pytest.approx(2 * 14 / (18 + 14))
    assert results["count_error"] == pytest.approx(np.mean([1 / 3, 1 / 4, 1 / 5, 1 / 6]))
    assert all(results[f"{name}_low"] < results[name] < results[f"{name}_high"] for name in LEADING)
    assert results["verdict"].startswith("Object F1 0.875") and "14 for 18 labelled: 8 merged" in results["verdict"]
    assert results["worst"][0].items() >= {"image": "c3", "score": 0.8, "true": 3, "found": 2}.items()
    assert [table(results["table"])[0][f"objects_{name}"] for name in ("true", "found", "merged")] == ["3", "2", "2"]


def test_classes_alone_lead_with_miou_and_say_how_their_regions_count(numbered, folder):
    results = numbered(predictions=folder("binary", lambda numbers: np.uint8(255) * (numbers > 0))).results
    assert "object_f1" not in results and results["connected_regions"]["objects_found"] == 14
    assert results["verdict"].startswith("Mean IoU 1.000") and "count 14 for 18" in results["verdict"]


def test_the_masks_of_cellpose_are_found_among_its_other_files(coco, folder):
    predictions = folder("cellpose", lambda numbers: numbers.astype(np.int32) * 70_000, "_cp_masks.tif")
    folder("cellpose", lambda numbers: photo(0))
    state = coco(1, predictions=predictions)
    assert [state.results[name] for name in LEADING] == [1, 0, 1] and not state.warnings


def test_objects_without_classes_are_matched_whatever_their_class(coco, folder):
    state = coco(2, predictions=folder("numbers"))
    assert (state.results["object_f1"], state.results["miou"], state.results["classes_merged"]) == (1, 1, 2)
    assert "2 classes are scored as one" in state.warnings[0]


def test_values_that_could_be_classes_or_objects_are_refused(coco, folder):
    assert "predicted_values=objects" in coco(8, predictions=folder("numbers")).cause.advice
    assert coco(8, predictions=folder("numbers"), predicted_values="objects").results["object_f1"] == 1


def test_a_class_that_the_labels_lack_is_not_taken_for_an_object(coco, folder):
    borders = folder("borders", lambda numbers: np.uint8(numbers > 0) + np.uint8(np.roll(numbers, 1, 0) > numbers) * 2)
    assert "no class of the dataset: 2" in coco(1, predictions=borders).cause.message


def test_the_objects_of_a_volume_count_once(run_workload, tmp_path):
    for count in (3, 4):
        numbers = np.stack([cells(count)] * 5 + [cells(0)])
        stacks = {"data/images": np.stack([photo(count)[..., 0]] * 6), "data/masks": numbers}
        for name, stack in (stacks | {"merged": merged(numbers), "binary": np.uint8(numbers > 0)}).items():
            (tmp_path / name).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(tmp_path / name / f"c{count}.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    results, binary = (
        run_workload("evaluate", data=tmp_path / "data", predictions=tmp_path / name, mask_values="objects").results
        for name in ("merged", "binary")
    )
    assert (results["objects_true"], results["objects_found"], results["objects_merged"]) == (7, 5, 4)
    assert [row["objects_found"] for row in table(results["volume_table"])] == ["2", "3"]
    assert binary["connected_regions"]["object_f1"] == results["object_f1"] and "case_dice" in binary


def test_evaluations_are_paired_on_the_three_scores(numbered, folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    runs = [numbered(predictions=path).folder for path in (folder("merged", merged), folder("right"))]
    comparison = compare_runs(runs)
    gains = comparison["rows"][1]["quality"]["paired"]["objects"]
    assert (
        comparison["quality"]["name"] == "object_f1" and [gains[name]["verdict"] for name in LEADING] == ["better"] * 3
    )
    assert gains["count_error"]["gain"] == pytest.approx(-0.2375) and "count_error" in comparison_text(comparison)
    by_count = compare(arms_of(runs), metric="count_error")["rows"][1]["quality"]
    assert (by_count["verdict"], by_count["paired"]["images_better"]) == ("better", 4)


class Squares:
    """A model that misses each image's last square, doubts its third, and names its first wrongly."""

    classes = tuple(Class(n, name, (n, 0, 0)) for n, name in ((0, "background"), (4, "kind b"), (9, "kind a")))
    trained_on = frozenset()

    def predict(self, frame, **_):
        count = next(n for n in range(3, 7) if np.array_equal(photo(n), frame.raster.read(None)))
        masks = Instances.of_labels(cells(count - 1)).masks
        kinds, scores = [4, 4, 9, 4, 9][: count - 1], [0.9 - count / 50, 0.5, 0.3, 0.95, 0.6][: count - 1]
        return Prediction.of_instances(Instances.of_masks(masks, (40, 60), kinds, scores))


def test_the_output_of_predict_scores_as_its_model_does(coco, run_workload, tmp_path, monkeypatch):
    for module in ("evaluate.run", "predict.model"):
        monkeypatch.setattr(f"segtui.workloads.{module}.open_predictor", lambda *_, **__: Squares())
    model, output = str(save_model(tmp_path / "model")), tmp_path / "out"
    expected = coco(2, model=model, min_score=0.4).results
    assert (expected["objects_found"], expected["objects_wrong_class"]) == (11, 4)
    assert (
        run_workload("predict", model=model, data=tmp_path / "coco", output=output, formats="png,ids,table").status
        == "ok"
    )
    for path in (output, output / "ids"):
        results = coco(2, predictions=path, min_score=0.4).results
        assert [results[name] for name in LEADING] == [expected[name] for name in LEADING]
    (output / "objects.csv").write_text("image,id,class,score\nc3.png,1,kind z,1\n")
    assert "Line 2 of" in coco(2, predictions=output).cause.message
    (output / "objects.csv").unlink()
    assert coco(2, predictions=output).results["objects_wrong_class"] == 4


class Bright:
    """A model that numbers objects by their brightness, and joins them across slices or does not."""

    classes = (Class(0, "background", (0, 0, 0)), Class(1, "object", (9, 0, 0)))
    trained_on = frozenset()

    def __init__(self, joins):
        self.joins = joins

    def predict(self, frame, **_):
        found = Instances.of_labels(frame.raster.read(frame.slice)[..., 0])
        found = replace(
            found, scores=1 / found.properties["value"] ** 0.5, properties=found.properties if self.joins else {}
        )
        return Prediction.of_instances(found)


@pytest.mark.parametrize(("axes", "joins", "true"), [("ZYX", True, 4), ("ZYX", False, 21), ("TZYX", True, 7)])
def test_stacks_from_predict_score_as_their_model_does(run_workload, tmp_path, monkeypatch, axes, joins, true):
    for module in ("evaluate.run", "predict.model"):
        monkeypatch.setattr(f"segtui.workloads.{module}.open_predictor", lambda *_, **__: Bright(joins))
    numbers = np.stack([cells(3)] * 3 + [cells(4)] * 3).reshape(*(2, 3) if "T" in axes else [6], 40, 60)
    for name, stack in {"images": (merged(numbers) * 2).astype(np.uint8), "masks": numbers}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        tifffile.imwrite(tmp_path / "data" / name / "a.tif", stack, imagej=True, metadata={"axes": axes})
    model, output = str(save_model(tmp_path / "model")), tmp_path / "out"
    run_workload("predict", model=model, data=tmp_path / "data/images", output=output, formats="ids,table")
    ours, theirs = (
        run_workload("evaluate", data=tmp_path / "data", mask_values="objects", min_score=0.45, **source).results
        for source in ({"predictions": output}, {"model": model})
    )
    assert ours["objects_true"] == true and [ours[name] for name in LEADING] == [theirs[name] for name in LEADING]
