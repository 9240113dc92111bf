import pytest

from segtui.errors import InputError
from segtui.record.storage.spec import Spec
from segtui.report.comparison.build import compare
from segtui.report.comparison.table import tabulate
from segtui.report.comparison.variants import Arm
from segtui.report.summary import news_of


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


def test_the_direction_can_be_stated_in_the_comparison_or_by_the_runs():
    assert cells(compare([GOOD, POOR], metric="hd95:higher"))["quality verdict"] == "worse"
    stating = script("a", 0.68, 0.67, 0.69, options={"metric": "val/IoU@0.5:lower"})
    assert cells(compare([stating, POOR]))["quality verdict"] == "better"


def test_a_guessed_direction_and_a_diverged_run_are_noted():
    arms = [script("a", 0.6, 0.7), script("b", 0.3, float("nan"))]
    for run in (*arms[0].runs, *arms[1].runs):
        run["metrics"]["wobble"] = run["metrics"]["hd95"]
    notes = " ".join(compare(arms, metric="wobble")["notes"])
    assert "--metric wobble:lower" in notes
    assert "Some runs of b ended with no finite wobble" in notes
    assert not any(
        "taken to be" in note for name in (None, "wobble:higher") for note in compare(arms, metric=name)["notes"]
    )


def test_the_news_of_a_sweep_has_its_verdict():
    ended = {
        "id": "s",
        "workload": "command",
        "status": "ok",
        "duration_s": 9,
        "cause": None,
        "headline": {},
        "results": {},
    }
    assert news_of(ended | {"comparison": compare([GOOD, POOR])}).endswith(
        "good leads: val/IoU@0.5 0.680 against 0.390 for poor, a clear difference."
    )


@pytest.mark.parametrize(
    ("declared", "results", "name"),
    [
        ("case_dice|miou", {"case_dice": 0.8, "miou": 0.7}, "case_dice"),
        ("case_dice|miou", {"miou": 0.7}, "miou"),
        ("miou", {"miou": 0.7}, "miou"),
    ],
)
def test_the_quality_is_the_first_of_the_workloads_figures_that_all_runs_have(declared, results, name):
    def arm(declared, results):
        return Arm("a", {}, Spec("train", quality=declared), [GOOD.runs[0] | {"results": results}])

    arms = [arm("case_dice|miou", {"case_dice": 0.9, "miou": 0.8}), arm(declared, results)]
    assert compare(arms)["quality"]["name"] == name
