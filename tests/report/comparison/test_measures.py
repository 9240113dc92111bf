import pytest

from segtui.errors import InputError
from segtui.record.spec import Spec
from segtui.report.comparison.build import compare
from segtui.report.comparison.table import tabulate
from segtui.report.comparison.variants import Arm


def script(label, *scores, options=None):
    def run(index, score):
        last = {"loss": 1 - score, "val/IoU@0.5": score, "hd95": 10 * score}
        metrics = {name: {"last": value} for name, value in last.items()} | {"fps": {"mean": 10 + index}}
        peak = {"ram_bytes": None, "gpu_bytes": None}
        ended = {"id": f"{label}{index}", "status": "ok", "cause": None, "duration_s": 1, "peak": peak}
        return ended | {"metrics": metrics, "results": {"loss": 1 - score}, "options": options or {}}

    return Arm(label, {}, Spec("command", quality="loss"), [run(*each) for each in enumerate(scores)])


def cells(comparison):
    table = tabulate(comparison)
    return dict(zip(table.header, table.rows[1], strict=True))


GOOD, POOR = script("good", 0.68, 0.67, 0.69), script("poor", 0.39, 0.4, 0.38)


@pytest.mark.parametrize(
    ("metric", "name", "verdict"),
    [(None, "val/IoU@0.5", "worse"), ("loss", "loss", "worse"), ("HD95", "hd95", "better")],
)
def test_quality_is_the_score_unless_another_is_chosen_and_knows_its_direction(metric, name, verdict):
    comparison = compare([GOOD, POOR], metric=metric)
    assert (comparison["quality"]["name"], cells(comparison)["quality verdict"]) == (name, verdict)
    assert cells(comparison)["speed verdict"] == "no clear difference"


def test_a_change_in_quality_does_not_look_like_a_speed_up():
    assert cells(compare([script("a", 0.9), script("b", 0.5)], metric="loss"))["loss change (95%)"] == "+400%"


def test_a_script_may_name_its_own_metric():
    assert compare([script("a", 0.5, options={"metric": "hd95"}), POOR])["quality"]["name"] == "hd95"


def test_a_score_of_zero_is_still_judged():
    assert compare([GOOD, script("dead", 0, 0, 0)])["rows"][1]["quality"]["verdict"] == "worse"


def test_one_run_a_side_is_not_enough():
    shown = cells(compare([script("a", 0.68), script("b", 0.39)]))
    assert shown["speed verdict"] == shown["quality verdict"] == "not enough runs"


def test_an_unknown_metric_is_refused_with_the_nearest():
    with pytest.raises(InputError, match='Did you mean "hd95"'):
        compare([GOOD, POOR], metric="hd59")
