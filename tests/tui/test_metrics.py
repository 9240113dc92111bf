"""Steps and epochs, the Metrics tab, a script's score, and the room that they are given."""

import re
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.report.charts.axes import linear_scale, without_outliers
from segtui.tui.content.metric_groups import metric_groups
from segtui.tui.plot.trace import dot_row
from segtui.tui.state.catalogue import offers
from segtui.tui.text.progress_bars import latest_drawings, narrowed
from tests.tui.driving import opened
from tests.tui.recorded import Recording, scored_run

pytestmark = pytest.mark.usefixtures("home")


def ends(user):
    return [(trace.curve.points[0].t, trace.curve.points[-1].t) for trace in user.app.screen.charts.chosen._plot.traces]


async def test_a_run_shows_its_score_both_losses_and_cpu_use_and_changes_axis():
    async with opened(scored_run()) as user:
        await user.sees("val_iou 0.560 (best 0.700 at step 400)", "at step 400, epoch 8", "train 0.291  val 0.500")
        await user.sees("This run is on the CPU.", "├ CPU", "100% ━━━━")
        await user.press("t")
        await user.sees(" step ╯")
        assert ends(user) == [(10, 500), (50, 500)]
        await user.press("left")
        await user.sees("at step 500")
        await user.press("t")
        await user.sees(" epoch ╯")
        assert ends(user) == [(0.2, 10), (1, 10)]


async def test_the_score_has_the_first_chart_at_any_size():
    async with opened(scored_run(), size=(160, 45)) as user:
        await user.click("╭ val_iou")
        await user.press("m")
        await user.until(lambda: "╭ Loss" not in user.text and "╭ val_iou" in user.text)
        assert user.app.screen.charts.chosen.size.width == 160
        await user.press("m")
        await user.sees("╭ Loss", "╭ val_iou")
        await user.pilot.resize_terminal(80, 24)
        await user.until(lambda: "╭ GPU" not in user.text and "\n╭ val_iou" in user.text)
        assert user.app.screen.charts.chosen.display


async def test_a_workload_with_no_loss_charts_its_first_metric():
    run = Recording("e1e1e1-scores", workload="evaluate").start(device="cpu")
    async with opened(run.emit(1, "metrics", values={"miou_so_far": 0.5}).end(2)) as user:
        await user.sees("╭ miou_so_far")


async def test_runs_overlap_by_step_however_long_each_took_to_set_up():
    async with opened(scored_run(), scored_run("b8b8b8-slow", setup_s=46, top=0.4), size=(80, 24)) as user:
        await user.sees(" step ╯", "val iou", "quality verdict", "not enough runs", "0.56", "0.32")
        assert ends(user)[:2] == [(10, 500), (10, 500)]


async def test_beside_a_run_with_no_steps_all_are_drawn_over_time():
    async with opened(scored_run(), scored_run("b8b8b8-old", steps=False)) as user:
        await user.until(lambda: ends(user)[:2] == [(6, 55), (6, 55)])
        await user.press("t")
        await user.sees("only time to draw against")


async def test_the_metrics_tab_filters_and_opens_a_chart_and_comes_back():
    async with opened(scored_run(), size=(80, 24)) as user:
        await user.click("Metr")
        await user.sees("Quality", "▸ train_iou", "Losses")
        await user.press("slash")
        await user.sees("Filter the metrics")
        await user.press("L", "r", "enter")
        await user.sees("filter: Lr", "▸ optim/lr")
        assert "train_iou" not in user.text
        await user.press("enter")
        await user.sees("▸ Charts", "╭ optim/lr")
        await user.press("escape")
        await user.sees("filter: Lr")
        await user.press("escape", "escape")
        await user.sees("╭ Loss")


async def test_one_outlier_is_marked_and_does_not_flatten_the_chart():
    async with opened(scored_run(outlier=9000)) as user:
        await user.sees("↑9,000")
        await user.press("m")
        await user.until(lambda: "RAM PSS" not in user.text)
        assert max(map(float, re.findall(r"([\d.]+)┤", user.text))) < 2


def test_a_steep_start_is_no_outlier():
    values = [1 / step for step in range(1, 12)]
    assert without_outliers(values, values) == (1 / 11, 1)


@given(st.floats(-1e9, 1e9), st.floats(0, 1e9), st.integers(3, 60))
def test_labels_are_evenly_spaced_and_the_curve_fits(low, span, rows):
    scale = linear_scale("loss", low, low + span, rows)
    places = [dot_row(value, scale, rows) // 4 for value, _ in scale.ticks]
    assert len({above - below for above, below in pairwise(places)}) == 1
    slack = (scale.high - scale.low) * 1e-6
    assert scale.low - slack <= low and low + span <= scale.high + slack


def test_metrics_are_grouped_with_the_score_first():
    names = ["ram_bytes", "lr", "optim/norm", "val_acc", "dice_loss", "loss", "val_loss", "val_dice", "fps"]
    assert metric_groups(names, paired=True) == {
        "Quality": ["val_dice", "val_acc"],
        "Losses": ["loss", "dice_loss"],
        "optim": ["optim/norm"],
        "Other": ["lr"],
        "Speed and memory": ["ram_bytes", "fps"],
    }
    assert metric_groups(names, "VAL loss", paired=False) == {"Losses": ["val_loss"]}


def test_the_scores_of_many_classes_do_not_bury_the_losses():
    classes = [f"val_iou/class_{index}" for index in range(50)]
    groups = metric_groups([*classes, "loss", "lr", "val_dice"], paired=True)
    assert list(groups.items()) == [
        ("Quality", ["val_dice"]),
        ("Losses", ["loss"]),
        ("Other", ["lr"]),
        ("Each class", classes),
    ]


def test_a_validation_distance_is_a_score_but_a_time_is_not():
    groups = metric_groups(["eval_runtime", "val_hd95", "val_dice"], paired=True)
    assert groups == {"Quality": ["val_dice", "val_hd95"], "Other": ["eval_runtime"]}


def test_a_bar_drawn_line_after_line_takes_one_line_for_each_pass():
    bars = [f"train: {share:3}%|██  | loss={index}" for index, share in enumerate((0, 50, 100, 0, 50))]
    assert latest_drawings(["start", *bars, "saved"], 9) == ["start", bars[2], bars[4], "saved"]
    assert narrowed(bars[4], 80) == "train:  50% ━━━━━━━━──────── loss=4"


def test_richs_bars_are_as_long_as_their_count_and_a_message_on_a_bar_stays():
    rule = "━" * 40
    first, check, last = f"Epoch 1 {rule} 8/8 loss: 1", f"Validation {rule} 1/4  ", f"Epoch 1 {rule} 8/8 loss: 1 iou: 2"
    said = "fit: 10%|#   | 1/10 [00:01<00:09]Saved"
    lines = [said, "fit: 20%|#   | 2/10", first, check, "", last]
    assert latest_drawings(lines, 9) == [said, lines[1], check, last]
    assert narrowed(check, 80) == "Validation ━━━━──────────── 1/4"
    assert narrowed(f"┡{rule}┩", 80) == f"┡{rule}┩"


@given(st.text("━─╸|%/#019 a=:]", max_size=40), st.integers(2, 90))
def test_any_line_can_be_narrowed(text, width):
    assert len(narrowed(text, width)) <= len(text) + 16
    assert latest_drawings([text], 3) == [text]


def test_a_users_presets_lead_the_group_of_their_workload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("presets").mkdir()
    Path("presets/roads.toml").write_text('extends = "train"')
    Path("presets/script.toml").write_text('workload = "command"')
    leaders = {entry.heading: entry.name for entry in offers()}
    assert (leaders["Train"], leaders["Yours"]) == ("roads", "script")


def test_presets_are_grouped_by_purpose_with_the_common_ones_first():
    listed = offers()
    names = [entry.name for entry in listed]
    assert [entry.heading for entry in listed if entry.heading] == ["Start", "Train", "Use", "Measure"]
    assert names[:2] == ["quickstart", "your command"]
    assert names.index("train") < names.index("sam2-finetune") < names.index("segment") < names.index("compile-ab")


async def test_the_form_of_train_opens_on_its_data():
    async with opened(size=(80, 24)) as user:
        await user.click("needs data · Train a model", times=2)
        await user.sees("▸ data", "data is needed")
