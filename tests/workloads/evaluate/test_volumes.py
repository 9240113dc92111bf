import csv
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

from segtui.metrics.boundary import Outlines
from segtui.record.state.result import build_result
from segtui.report.comparison.build import compare_runs
from segtui.report.comparison.table import comparison_text
from segtui.report.summary import headline, summary
from segtui.tui.content.status import class_bars

PLAIN = {"background": 0, "kidney": 1, "tumor": 2, "cyst": 3}


def organs(number):
    """Nested boxes of 1, 2 and 3 that grow from case to case. The first case has no 3."""
    ids = np.zeros((30, 26, 8), np.uint8)
    ids[2 : 14 + 3 * number, 2:22, 1:7], ids[4 : 10 + 2 * number, 5:16, 2:6] = 1, 2
    ids[5 : 5 + number, 6:12, 3:5] = 3
    return ids


def shifted(by):
    return lambda number: np.roll(organs(number), by, axis=0)


def save(path, volume):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([0.5, 0.8, 3, 1])), path)


@pytest.fixture
def evaluate(run_workload, tmp_path):
    def run(predicted, labels=PLAIN, truth=organs, **options):
        folder = tmp_path / f"predicted{len(list(tmp_path.glob('predicted*')))}"
        for n in range(5):
            scan = np.random.default_rng(n).integers(1000, size=(30, 26, 8), dtype=np.int16)
            save(tmp_path / f"data/imagesTr/case{n}_0000.nii", scan)
            save(tmp_path / f"data/labelsTr/case{n}.nii", truth(n))
            save(folder / f"case{n}.nii", predicted(n))
        (tmp_path / "data/dataset.json").write_text(json.dumps({"labels": labels}))
        return run_workload("evaluate", data=tmp_path / "data", predictions=folder, **options)

    return run


def dices(predicted, values, truth=organs):
    """Of each case, and NaN where neither side has the values. 4 is not scored."""
    pairs = [[np.isin(side(n), values) & (truth(n) != 4) for side in (truth, predicted)] for n in range(5)]
    return np.array([2 * (a & b).sum() / (a.sum() + b.sum()) if (a | b).any() else np.nan for a, b in pairs])


def test_volumes_are_led_by_the_mean_dice_over_cases(evaluate):
    state = evaluate(shifted(1))
    results, expected = state.results, np.array([dices(shifted(1), value) for value in (1, 2, 3)])

    assert results["case_dice"] == pytest.approx(np.nanmean(expected, axis=1).mean())
    assert results["case_dice_low"] < results["case_dice"] < results["case_dice_high"]
    assert [row["case_dice"] for row in results["per_class"]] == pytest.approx([None, *np.nanmean(expected, axis=1)])
    by_case = np.nanmean(expected, axis=0)
    assert [row["image"] for row in results["worst"]] == [f"case{n}" for n in np.argsort(by_case)]
    assert results["worst"][0]["most_wrong"] == "cyst"
    with Path(results["volume_table"]).open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["case_dice"]) for row in rows] == pytest.approx(by_case, abs=1e-6)
    assert [float(row["dice cyst"] or "nan") for row in rows] == pytest.approx(expected[2], abs=1e-6, nan_ok=True)

    result = build_result(state)
    assert results["verdict"].startswith(f"Mean Dice per case {results['case_dice']:.3f} on 5 volumes")
    assert headline(result).startswith("case_dice") and "miou" not in result["headline"]
    assert summary(result).index("\n  case_dice ") < summary(result).index("\n  miou ")
    title, bars = class_bars(results, 40)
    assert (title, len(bars)) == ("case_dice of each class", 3)


def test_one_case_with_an_organ_gives_no_interval_and_none_gives_no_dice(evaluate):
    def first_only(number):
        return organs(number) * (number == 0)

    results = evaluate(first_only, truth=first_only).results
    assert (results["case_dice"], results["case_dice_low"], len(results["worst"])) == (1, None, 1)
    results = evaluate(lambda n: 0 * organs(n), truth=lambda n: 0 * organs(n)).results
    assert results["case_dice"] is None and results["verdict"].startswith("Mean IoU 1.000")


@pytest.mark.parametrize(
    "regions",
    [
        {"kidney": [1, 2, 3], "masses": [2, 3], "tumor": 2},
        {"whole": [1, 2, 3], "core": [3]},
        {"left": [1, 2], "right": [2, 3]},
        {"a": 1, "b": 2, "c": 3, "all": [1, 2, 3]},
    ],
)
def test_regions_are_scored_as_unions(evaluate, regions):
    def truth(number):
        return np.where(np.arange(26)[:, None] == 7, np.uint8(4), organs(number))

    results = evaluate(shifted(2), {"background": 0, **regions, "ignore": 4}, truth).results
    rows = {row["name"]: row for row in results["per_class"]}

    assert rows.keys() == {"background", *regions}
    assert results["miou"] == pytest.approx(np.mean([row["iou"] for row in rows.values()]))
    for name, values in regions.items():
        assert rows[name]["case_dice"] == pytest.approx(np.nanmean(dices(shifted(2), values, truth)))
        assert rows[name]["iou_low"] <= rows[name]["iou"] <= rows[name]["iou_high"]
        surfaces = []
        for n in range(5):
            outlines, labelled = Outlines((3, 0.8, 0.5)), np.where(truth(n) == 4, -1, np.isin(truth(n), values))
            for index, pair in enumerate(zip(labelled.T, np.isin(shifted(2)(n), values).T * 1, strict=True)):
                outlines.add(*pair, index)
            surfaces += [own.hd95 for number, own in outlines.scores(2).items() if number == 1]
        assert rows[name]["hd95"] == pytest.approx(np.mean(surfaces))


def test_values_of_one_region_may_stand_for_each_other(evaluate):
    state = evaluate(lambda n: np.where(organs(n) == 1, 2, organs(n)), {"background": 0, "whole": [1, 2, 3], "core": 3})
    assert state.results["case_dice"] == 1 and not any("as others" in text for text in state.warnings)


def test_evaluations_of_volumes_are_paired_by_case(evaluate):
    def truth(number):
        return organs(number) * (number > 0)

    far, near = evaluate(shifted(3), truth=truth), evaluate(lambda n: np.roll(truth(n), 1, axis=0), truth=truth)
    comparison = compare_runs([far.folder, near.folder])
    quality = comparison["rows"][1]["quality"]

    assert (comparison["quality"]["name"], quality["verdict"]) == ("case_dice", "better")
    assert quality["paired"]["gain"] == pytest.approx(near.results["case_dice"] - far.results["case_dice"])
    assert {change["image"] for change in quality["paired"]["gained"]} == {"case1", "case2", "case3", "case4"}
    assert "paired on 4 cases" in comparison_text(comparison)


def test_regions_are_not_paired_with_their_parts(evaluate):
    states = evaluate(shifted(1)), evaluate(shifted(2), {"background": 0, "kidney": [1, 2, 3], "tumor": 2, "cyst": 3})
    comparison = compare_runs([state.folder for state in states])
    assert comparison["rows"][1]["quality"]["verdict"] is None and "regions" in comparison["warnings"][0]
