import csv
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

from segtui.metrics.image_counts import read_counts
from segtui.record.state.result import build_result
from segtui.report.summary import summary
from tests.workloads.evaluate.conftest import photo, save, scene


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_labels_themselves_score_perfectly_on_the_validation_split(evaluate, predict):
    state = evaluate(predictions=predict())
    results = state.results
    assert (state.status, state.warnings) == ("ok", [])
    assert (results["split"], results["images"], results["miou"], results["suspects"]) == ("val", 6, 1, [])
    assert {(row["dice"], row["boundary_f"], row["hd95"]) for row in results["per_class"]} == {(1, 1, 0)}


def test_a_mistake_shows_in_every_result(evaluate, predict):
    folder = predict()
    save(folder / "v3.png", np.where(scene(3) == 1, np.uint8(2), scene(3)))
    state = evaluate(predictions=folder)
    results, square = state.results, state.results["per_class"][1]

    assert (square["iou"], square["precision"], square["boundary_f"]) == pytest.approx((5 / 6, 1, 5 / 6))
    assert (square["hd95"], square["one_sided"], results["confusion"]["pixels"][1]) == (0, 1, [0, 1600, 320, 0])
    assert results["miou_low"] < results["miou"] < results["miou_high"] <= 1
    assert results["worst"][0]["image"] == "v3" and results["worst"][0]["score"] == pytest.approx((1 + 220 / 540) / 3)
    (suspect,) = results["suspects"]
    assert (suspect["image"], suspect["labelled"], suspect["predicted"]) == ("v3", "square", "bar")
    assert suspect["regions"][0]["box"] == [5, 7, 20, 16] and suspect["confidence"] is None
    assert "no confidence is known" in results["suspects_by"]
    row = rows_of(results["table"])[3]
    assert (row["image"], row["iou square"], row["hd95 square"], row["iou ground"]) == ("v3", "0.0", "inf", "1.0")
    assert "1 square . 83 17" in " ".join(summary(build_result(state)).split())


def test_names_in_the_tables_stay_text(evaluate, predict, data):
    folder = predict()
    for place in (folder, data / "val/images", data / "val/masks"):
        (place / "v0.png").rename(place / "=1+1.png")
    results = evaluate(predictions=folder, classes="ground,@SUM(A1),bar").results
    assert "'=1+1" in [row["image"] for row in rows_of(results["table"])]
    assert rows_of(results["confusion_table"])[1]["labelled"] == "'@SUM(A1)"


def damage(folder, kind):
    if kind == "missing":
        (folder / "v2.png").unlink()
    elif kind == "misnamed":
        (folder / "v2.png").rename(folder / "v2_pred.png")
    elif kind == "small":
        save(folder / "v2.png", scene(2)[::2, ::2])
    elif kind == "cut":
        (folder / "v2.png").write_bytes((folder / "v2.png").read_bytes()[:60])
    elif kind == "twice":
        save(folder / "v2.tif", scene(2))
    return folder


@pytest.mark.parametrize(
    "kind, words",
    [("missing", "v2 has no"), ("misnamed", "v2_pred.png"), ("small", "30x20"), ("cut", "v2.png"), ("twice", "v2.tif")],
)
def test_an_unusable_prediction_is_named_and_never_scored_as_right(evaluate, predict, kind, words):
    folder = damage(predict(), kind)
    stopped, wrong, skipped = (evaluate(predictions=folder, unusable=way) for way in ("stop", "wrong", "skip"))
    assert (stopped.cause.kind, stopped.results["miou"]) == ("bad-input", None)
    assert words in stopped.cause.message + stopped.cause.advice
    assert wrong.results["worst"][0]["score"] == 0 and wrong.results["per_class"][1]["iou"] == pytest.approx(5 / 6)
    assert (skipped.results["images"], skipped.results["unusable"]) == (5, 1)
    assert all(words in " ".join(state.warnings) for state in (wrong, skipped))


def test_values_that_are_no_class_are_named_unless_nothing_is_scored_there(evaluate, predict):
    assert evaluate(predictions=predict(change=lambda ids: np.where(ids == 9, np.uint8(77), ids))).results["miou"] == 1
    folder = predict(change=lambda ids: np.where(ids == 2, np.uint8(7), ids))
    assert "7 (in v0)" in evaluate(predictions=folder).cause.message
    state = evaluate(predictions=folder, unmatched="wrong")
    assert state.results["per_class"][2]["iou"] == 0 and "7 (in v0)" in state.warnings[0]


def test_a_suffix_can_be_given_and_extra_files_are_named(evaluate, predict):
    folder = predict()
    for file in list(folder.iterdir()):
        file.rename(file.with_stem(f"{file.stem}_Pred"))
    save(folder / "stray.png", scene(0))
    state = evaluate(predictions=folder, name_suffix="_pred")
    assert state.results["miou"] == 1 and "stray.png" in state.warnings[0]


def test_predictions_of_another_split_say_so(evaluate, data):
    assert "split=train" in evaluate(predictions=data / "train/masks").cause.advice
    assert evaluate(predictions=data / "train/masks", split="train").results["images"] == 2
    assert "only train and val" in evaluate(predictions=data / "val/masks", split="test").cause.message


def test_folders_tell_files_of_one_name_apart(run_workload, tmp_path):
    for number, clip in enumerate("ab"):
        save(tmp_path / f"data/images/{clip}/0.png", photo(number))
        save(tmp_path / f"data/masks/{clip}/0.png", scene(3 * number))
        save(tmp_path / f"nested/images/{clip}/0.png", scene(3 * number))
    save(tmp_path / "flat/0.png", scene(0))

    def run(name):
        return run_workload("evaluate", data=tmp_path / "data", predictions=tmp_path / name, ignore="9")

    assert run("nested").results["miou"] == 1
    assert "0.png could be the prediction of a/0, b/0" in run("flat").cause.message
    (tmp_path / "nested/images/b").rename(tmp_path / "nested/images/c")
    assert "b/0 has no prediction" in run("nested").cause.message


def volumes(tmp_path, write, suffix):
    """Cubes, predicted one slice too far on."""
    for number in range(3):
        ids = np.zeros((8, 20, 24), np.uint8)
        ids[2:5, 4 : 14 + number, 6:18] = 1
        scan = np.random.default_rng(number).integers(0, 999, ids.shape).astype(np.int16)
        for folder, volume in (("data/images", scan), ("data/masks", ids), ("predicted", np.roll(ids, 1, 0))):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            write(tmp_path / folder / f"case{number}{suffix}", volume)
    return {"data": tmp_path / "data", "predictions": tmp_path / "predicted"}


def test_a_volume_with_spacing_is_measured_whole_and_in_millimetres(run_workload, tmp_path):
    def write(path, volume):
        nibabel.save(nibabel.Nifti1Image(volume.T, np.diag([0.5, 0.5, 3, 1])), path)

    results = run_workload("evaluate", **volumes(tmp_path, write, ".nii.gz")).results
    assert (results["images"], results["volumes"], results["distance_unit"]) == (24, 3, "mm")
    assert (results["per_class"][1]["iou"], results["per_class"][1]["hd95"]) == (0.5, 3)
    assert [(row["volume"], row["hd95 object"]) for row in rows_of(results["volume_table"])][2] == ("case2", "3.0")


def test_a_stack_without_spacing_is_measured_by_slice_and_must_be_whole(run_workload, tmp_path):
    options = volumes(tmp_path, tifffile.imwrite, ".tif")
    results = run_workload("evaluate", **options).results
    assert (results["distance_unit"], results["per_class"][1]["hd95"], results["per_class"][1]["one_sided"]) == (
        "px",
        0,
        6,
    )
    tifffile.imwrite(tmp_path / "predicted/case1.tif", np.zeros((9, 20, 24), np.uint8))
    assert "has 9 slices, but case1 has 8" in run_workload("evaluate", **options).cause.message


def test_masks_that_number_their_objects_get_a_mask_ap(evaluate, predict):
    options = {"mask_values": "objects", "classes": "", "ignore": "9"}
    renumbered = predict("renumbered", lambda ids: np.uint8([0, 5, 3, *[0] * 7])[ids])
    merged = predict("merged", lambda ids: np.uint8([0, 255, 255, *[0] * 7])[ids])
    assert evaluate(predictions=renumbered, **options).results["mask_ap"] == pytest.approx(1)
    results = evaluate(predictions=merged, **options).results
    assert results["miou"] == 1 and "mask_ap" not in results


def test_masks_with_a_class_file_are_matched_by_its_names(evaluate, predict):
    folder = predict(change=lambda ids: np.uint8([0, 2, 1, *[0] * 7])[ids])
    (folder / "classes.json").write_text('{"0": "ground", "1": "bar", "2": "square"}')
    assert evaluate(predictions=folder).results["miou"] == 1
    (folder / "classes.json").write_text('{"0": "ground", "1": "bar", "2": "circle"}')
    assert "no class for the labels' square" in evaluate(predictions=folder).cause.message


def test_a_namesake_in_another_folder_never_stands_in_for_a_missing_prediction(run_workload, evaluate, tmp_path):
    save(tmp_path / "eyes/images/ann/left/0.png", photo(0))
    for name in ("eyes/masks/ann/left/0", "others/bob/left/0", *(f"splits/test/v{number}" for number in range(6))):
        save(tmp_path / f"{name}.png", scene(0))
    state = run_workload("evaluate", data=tmp_path / "eyes", predictions=tmp_path / "others")
    assert "ann/left/0 has no prediction" in state.cause.message
    assert "v0 has no prediction" in evaluate(predictions=tmp_path / "splits").cause.message


def test_scores_that_cannot_be_meant_get_a_warning(evaluate, predict, data):
    swapped = predict(change=lambda ids: np.uint8([0, 2, 1, *[0] * 7])[ids])
    assert "square as bar, bar as square" in evaluate(predictions=swapped).warnings[0]
    assert "label files themselves" in evaluate(predictions=data / "val/masks").warnings[0]


def test_a_name_that_is_not_unicode_is_scored(evaluate, predict, data):
    folder = predict()
    for place in (folder, data / "val/images", data / "val/masks"):
        (place / "v0.png").rename(place / "caf\udce9.png")
    state = evaluate(predictions=folder)
    assert (state.status, state.results["images"]) == ("ok", 6), state.cause
    assert len(read_counts(Path(state.results["image_counts"]))) == 6
