import json
import subprocess
import sys
from dataclasses import replace

import pytest

from segtui.config.options import Options
from segtui.config.workload import Review, Workload
from segtui.record.storage.spec import Spec
from segtui.report.comparison import build as module
from segtui.report.comparison.build import compare
from segtui.report.comparison.table import comparison_text, tabulate
from segtui.report.comparison.variants import Arm

SPEC = Spec("toy", speed="items_per_s", quality="iou")


def run(speed, status="ok", **changes):
    return {
        "id": f"run-{speed}",
        "status": status,
        "cause": None,
        "duration_s": 1000 / speed,
        "peak": {"ram_bytes": 10**9, "gpu_bytes": None},
        "metrics": {"loss": {}, "fps": {}},
        "results": {"items_per_s": speed, "step_s": {"median": 1 / speed}, "iou": 0.5},
        "hardware": {"cpu": "Xeon", "host": f"ci-{speed}"},
        "versions": {"torch": "2.14"},
        **changes,
    }


def arm(label, *speeds, spec=SPEC, **changes):
    return Arm(label, {"name": label}, spec, [run(speed, **changes) for speed in speeds])


def failed(label, kind="exception"):
    return arm(label, 500, status="failed", cause={"kind": kind, "message": "It broke.", "advice": "Mend it."})


@pytest.fixture(autouse=True)
def review(monkeypatch):
    """Call it with a function to make that the workload's review."""
    hooks = [lambda variants: Review()]
    monkeypatch.setattr(module, "get_workload", lambda name: Workload(name, "", Options, "", review="toy:review"))
    monkeypatch.setattr(module, "load_named", lambda name: hooks[-1])
    return hooks.append


BASE = arm("base", 100, 101, 99)


@pytest.mark.parametrize("speed", ["items_per_s", "step_s.median", "step_s", None])
def test_rates_and_times_give_the_same_ratios_and_verdicts(speed):
    arms = [BASE, arm("quick", 200, 202, 198), arm("slow", 80, 81, 79), arm("same", 98, 103, 100)]
    rows = compare([replace(each, spec=replace(SPEC, speed=speed)) for each in arms])["rows"]
    assert [row["verdict"] for row in rows] == [None, "faster", "slower", "no clear difference"]
    assert rows[1]["low"] < rows[1]["ratio"] == pytest.approx(2) and rows[1]["high"] > 2


def test_memory_and_quality_stand_beside_speed_and_what_was_not_measured_is_null():
    hungry = arm("hungry", 200, 202, peak={"ram_bytes": 3 * 10**9, "gpu_bytes": None})
    comparison = compare([BASE, hungry])
    row = json.loads(json.dumps(comparison, allow_nan=False))["rows"][1]
    assert (row["ram_bytes"]["value"], row["ram_bytes"]["ratio"]) == (3 * 10**9, pytest.approx(3))
    assert (row["quality"]["value"], row["gpu_bytes"]["value"]) == (0.5, None)
    table = tabulate(comparison)
    assert "peak GPU" not in table.header
    assert dict(zip(table.header, table.rows[1], strict=True))["peak RAM"] == "3.00 GB"


def printed(label, unit, *speeds):
    runs = [run(speed, metrics={"loss": {}, "fps": {"mean": speed}}, fps_unit=unit) for speed in speeds]
    return Arm(label, {}, Spec("command"), runs)


@pytest.mark.parametrize("unit", ["img/s", None, "loss lines/s"])
def test_steps_a_second_have_no_ratio_to_another_count(unit):
    comparison = compare([printed("a", "it/s", 10, 11, 9), printed("b", unit, 320, 330, 310)], fail_if_slower=0.05)
    assert (comparison["rows"][1]["ratio"], comparison["gate"]["passed"]) == (None, False)
    assert "count different things (it/s and " in comparison["rows"][1]["withheld"]


def test_a_commands_speed_keeps_its_unit():
    comparison = compare([printed("a", "it/s", 10, 11, 9), printed("b", "it/s", 20, 22, 18)])
    assert comparison["rows"][1]["verdict"] == "faster"
    assert "it/s" in tabulate(comparison).header
    assert "a larger batch reads as slower" in comparison_text(comparison)


def test_one_process_each_is_said_and_gives_no_winner():
    comparison = compare([arm("a", 100), arm("b", 300)])
    assert (comparison["rows"][1]["low"], comparison["rows"][1]["verdict"]) == (None, "no clear difference")
    assert "only one process" in comparison["notes"][0]
    assert compare([BASE, arm("b", 300, 301)])["notes"] == []


def test_other_hardware_or_versions_are_warned_of_but_not_another_host_name():
    assert compare([BASE, arm("b", 90, 91)])["warnings"] == []
    other = arm("b", 90, 91, hardware={"cpu": "M4", "gpu": "Apple"}, versions={"torch": "2.9"})
    assert compare([BASE, other])["warnings"] == [
        "Hardware differs: cpu is Xeon (base) but M4 (b).",
        "Versions differ: torch is 2.14 (base) but 2.9 (b).",
    ]


def test_runs_that_shared_the_machine_are_warned_of():
    shared = {"hardware": {"host": "box"}, "attempts": 1}
    first = arm("a", 100, started=1000.0, **shared)
    assert "same time" in compare([first, arm("b", 50, started=1005.0, **shared)])["warnings"][0]
    assert compare([first, arm("b", 50, started=1011.0, **shared)])["warnings"] == []


def test_a_failed_first_variant_gives_way_to_the_next_and_its_figures_are_not_used():
    comparison = compare([failed("broken"), BASE, arm("quick", 200, 201)])
    assert comparison["baseline"] == 1 and comparison["rows"][0]["speed"]["value"] is None
    assert comparison["rows"][2]["verdict"] == "faster"
    notes = tabulate(comparison).notes
    assert notes == ["broken failed: It broke. Mend it.", "broken has no good run, so the ratios are to base."]


def test_a_variant_that_failed_a_check_shows_its_speed_but_wins_nothing():
    row = compare([BASE, failed("wrong", kind="check")])["rows"][1]
    assert (row["speed"]["value"], row["ratio"], row["verdict"]) == (500, None, None)


def partly(label, kind):
    return replace(
        arm(label),
        runs=[*arm(label, 200, 201).runs, run(50, "failed", cause={"kind": kind, "message": "", "advice": ""})],
    )


def test_the_runs_that_passed_a_check_do_not_speak_for_a_variant_that_also_failed_it():
    row = compare([BASE, partly("lucky", "check")])["rows"][1]
    assert (row["processes"], row["verdict"], row["withheld"]) == (3, None, "It failed a check.")
    assert row["speed"]["value"] < 150
    comparison = compare([partly("lucky", "check"), BASE])
    assert comparison["baseline"] == 1 and "lucky failed a check" in comparison["notes"][0]


def test_nothing_is_recommended_before_every_variant_has_had_its_turn(review):
    review(lambda variants: Review(recommendation="Use base."))
    assert compare([BASE, Arm("b", {}, SPEC, [], 3)])["recommendation"] is None
    assert compare([BASE, failed("b")])["recommendation"] == "Use base."


def test_a_sweep_that_has_not_begun_has_a_table():
    table = tabulate(compare([Arm("a", {}, SPEC, [], 3), Arm("b", {}, SPEC, [], 3)]))
    assert table.rows == [["a", "0/3", "", "", "queued"], ["b", "0/3", "", "", "queued"]]


def test_a_review_adds_columns_withholds_a_speed_up_and_recommends(review):
    review(lambda variants: Review({1: {"compile_s": 61.0}}, {1: "It recompiled."}, ["Cold."], variants[0].label))
    comparison = compare([BASE, arm("quick", 200, 201)])
    table = tabulate(comparison)
    assert comparison["rows"][1]["ratio"] is None
    assert (table.header[-1], table.rows[1][-1], table.rows[1][4]) == ("compile", "1m 01s", "withheld")
    assert table.notes == ["quick: speed-up withheld. It recompiled.", "Cold.", "Recommendation: base"]


@pytest.mark.parametrize("hook", [lambda variants: 1 / 0, lambda variants: Review(withheld={0: "It recompiled."})])
def test_a_broken_review_or_a_spoilt_baseline_withholds_every_speed_up(review, hook):
    review(hook)
    row = compare([BASE, arm("quick", 200, 201)])["rows"][1]
    assert row["withheld"] and row["verdict"] is None


@pytest.mark.parametrize(
    ("arms", "passed", "words"),
    [
        ([BASE, arm("b", 80, 81, 79)], False, "b takes 25.0% longer than base, and 5% is allowed"),
        ([BASE, arm("b", 97, 97.1, 96.9)], True, "No variant"),
        ([BASE, arm("b", 70, 110, 90)], True, "within the noise"),
        ([BASE, failed("b")], False, "b can't be judged"),
        ([BASE, partly("b", "exception")], False, "not all its runs ended well"),
        ([failed("a"), BASE], False, "a has no speed"),
    ],
)
def test_the_gate(arms, passed, words):
    gate = compare(arms, 0.05)["gate"]
    assert gate["passed"] is passed and words in gate["message"]


def test_text_fits_the_width_loses_no_cell_and_passes_no_control_character(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    comparison = compare([BASE, arm("[/b]\x1b[2J\n", 200)])
    table, text = tabulate(comparison), comparison_text(comparison)
    assert max(map(len, text.splitlines())) <= 60 and "\x1b" not in text
    assert all(cell.strip() in text for row in table.rows for cell in row)


def test_showing_a_comparison_imports_nothing_heavy():
    code = "import sys, segtui.report.comparison.table; sys.exit(bool({'scipy', 'pydantic', 'numpy'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
