import numpy as np
import pytest

from segtui.report.comparison.build import compare_runs
from segtui.report.comparison.table import comparison_text
from tests.workloads.evaluate.conftest import save, scene


def shifted(pixels):
    return lambda ids: np.roll(ids, pixels, axis=1)


def compared(*states):
    comparison = compare_runs([state.folder for state in states])
    return comparison, [row["quality"] for row in comparison["rows"]]


def test_evaluations_are_paired_by_image(evaluate, predict, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    mixed = predict("mixed", shifted(2))
    save(mixed / "v1.png", scene(1))
    save(mixed / "v4.png", shifted(4)(scene(4)))
    folders = predict("base", shifted(2)), predict("near", shifted(1)), predict("far", shifted(3)), mixed
    states = [evaluate(predictions=folder) for folder in folders]
    comparison, qualities = compared(*states)

    assert [quality["verdict"] for quality in qualities] == [None, "better", "worse", "no clear difference"]
    paired = qualities[3]["paired"]
    assert paired["gain"] == pytest.approx(states[3].results["miou"] - states[0].results["miou"])
    assert [[change["image"] for change in paired[side]] for side in ("gained", "lost")] == [["v1"], ["v4"]]
    text = comparison_text(comparison)
    assert "Lost most" in text and "better" in text.splitlines()[2]


@pytest.mark.parametrize("change, words", [("images", "different images"), ("labels", "labels"), ("file", "missing")])
def test_evaluations_of_different_data_are_not_paired(evaluate, predict, data, change, words):
    first = evaluate(predictions=predict("far", shifted(3)))
    if change == "images":
        for kind in ("images", "masks"):
            (data / "val" / kind / "v5.png").unlink()
    elif change == "labels":
        save(data / "val/masks/v5.png", shifted(1)(scene(5)))
    else:
        (first.folder.artifacts / "counts.json").unlink()
    comparison, qualities = compared(first, evaluate(predictions=predict()))
    assert (qualities[1]["verdict"], qualities[1]["ratio"], qualities[1].get("paired")) == (None, None, None)
    assert words in comparison["warnings"][0]
