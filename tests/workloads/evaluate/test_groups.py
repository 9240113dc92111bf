"""Images of one patient or video are not independent, so intervals resample them together."""

import numpy as np
import pytest

from segtui.report.comparison.pairing import pair
from tests.workloads.evaluate.conftest import photo, save, scene


@pytest.fixture
def patients(tmp_path, run_workload):
    """Four patients of six slices each. The predictions are worse from one patient to the next."""
    for patient in range(4):
        for number in range(6):
            name = f"patient{patient}_slice{number}.png"
            save(tmp_path / "data/images" / name, photo([patient, number]))
            save(tmp_path / "data/masks" / name, scene(number))
            save(tmp_path / "predicted" / name, np.roll(scene(number), 3 * patient, axis=1))
    given = {"data": tmp_path / "data", "predictions": tmp_path / "predicted", "ignore": "9", "boundaries": False}
    return lambda **options: run_workload("evaluate", **given, **options)


def width(results):
    return results["miou_high"] - results["miou_low"]


def test_the_interval_is_that_of_four_patients_and_not_of_their_slices(patients):
    grouped, plain = patients().results, patients(group_by="none").results
    assert (grouped["groups"], plain["groups"], grouped["miou"]) == (4, 24, plain["miou"])
    assert width(grouped) > 2.5 * width(plain)
    assert "over 4 groups" in grouped["verdict"]


def test_one_group_has_an_interval_that_speaks_for_it_alone(patients):
    results = patients(group_by="patient").results
    assert width(results) == pytest.approx(width(patients(group_by="none").results))
    assert "for this one group alone" in results["verdict"]


def test_evaluations_with_other_groups_can_be_paired(patients):
    runs = [
        [{"dir": run.results["image_counts"].removesuffix("/artifacts/counts.json")}]
        for run in (patients(), patients(group_by="none"))
    ]
    assert (pair(*runs)["gain"], pair(*runs)["images"]) == (0, 24)
