import json
import math

import pytest

from segtui.record.events.lines import Aggregate
from segtui.record.events.metric_room import MOST_METRICS
from segtui.record.events.names import is_essential
from segtui.record.events.writer import EventWriter
from segtui.record.log.meter import Meter
from segtui.record.state.attempt import AttemptState
from segtui.record.state.reader import AttemptReader
from segtui.record.state.series import Series
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from segtui.supervise.cause.diagnosis import Evidence, diagnose
from segtui.supervise.output_metrics import OutputListener
from segtui.supervise.watchdog import Watchdog


def state_of(attempt):
    reader = AttemptReader(attempt)
    reader.poll()
    return reader.state


def logged(*sends):
    attempt = create_run(Spec("command")).claim_attempt(0)
    meter = Meter(EventWriter(attempt.path / "job.jsonl"))
    for values in sends:
        meter.add(values)
        meter.send()
    meter.writer.close()
    return state_of(attempt)


def classes(count, first=0):
    return {f"val_iou_{number}": 0.5 for number in range(first, first + count)}


LAST = {"loss": math.nan, "val_loss": 0.3, "val_miou": 0.6}


def test_a_score_for_each_of_1203_classes_is_kept():
    state = logged(classes(1203) | LAST)
    assert (len(state.series), state.warnings, state.dropped) == (1206, {}, 0)
    assert state.training.best["val_miou"]["value"] == 0.6


@pytest.mark.parametrize("sends", [[classes(5000) | LAST], [classes(3000), classes(3000, 3000), LAST]])
def test_past_the_cap_losses_and_main_scores_have_room_and_the_first_dropped_name_is_given(sends):
    state = logged(*sends)
    assert math.isnan(state.series["loss"].total.last)
    assert {"val_loss", "val_miou"} < set(state.series)
    assert len(state.series) == MOST_METRICS + 3
    assert f'keeps 4,096 metrics, so "val_iou_{MOST_METRICS}"' in state.warnings["metric-cap"]


@pytest.mark.parametrize("scores", [0, 5000])
@pytest.mark.parametrize(
    ("values", "diverged"),
    [
        ({"train/loss": math.nan, "dice_loss": 1}, True),
        ({"dice_loss": math.nan}, True),
        ({"loss/ce": 1, "loss/dice": math.inf, "val_loss": 1}, True),
        ({"val_loss": math.nan}, True),
        ({"loss": 1, "loss_of_small_objects": math.nan}, False),
        ({"val_loss": 1, "val_iou_road": math.nan, "loss_scale": math.inf}, False),
    ],
)
def test_a_loss_by_any_name_tells_whether_a_run_diverged(scores, values, diverged):
    state = logged(classes(scores) | values)
    assert diagnose(Evidence(0, loss=state.last_loss)).status == ("failed" if diverged else "ok")
    assert bool(Watchdog({}).non_finite(state)) == diverged


def test_a_loss_for_each_class_leaves_room_for_the_score():
    assert "val_miou" in logged({f"loss_thing_{number}": 1 for number in range(5000)} | LAST).series


def test_what_is_essential():
    essential = ["train/loss", "val_loss", "val/mIoU", "eval_mean_iou", "metrics/mAP50-95(M)", "val_mAP50", "val_f1"]
    assert all(map(is_essential, [*essential, "val/loss_total"]))
    assert not any(map(is_essential, ["val_iou_road", "val_iou7", "val_dice12", "iou/3", "val_loss_9", "lr"]))


def test_a_coarse_series_stays_small_and_exact_in_its_totals_through_a_summary():
    state = AttemptState(series={"x": Series(coarse=True)})
    for t in range(2000):
        state.series["x"].add(t, Aggregate.of(t))
        state = AttemptState.load(state.dump()) if t == 1000 else state
    series = state.series["x"]
    assert (series.total.count, series.total.max) == (2000, 1999)
    assert series.points()[0].min == 0
    assert len(series.points()) <= 48


@pytest.mark.parametrize("as_text", [json.dumps, lambda values: " ".join(f"{k}={v}" for k, v in values.items())])
def test_a_printed_loss_is_read_after_a_thousand_scores(as_text):
    attempt = create_run(Spec("command")).claim_attempt(0)
    attempt.output.write_text(as_text({"step": 1} | classes(1203) | LAST) + "\n")
    writer = EventWriter(attempt.events)
    OutputListener(attempt.output, [], writer).poll(final=True)
    writer.close()
    series = state_of(attempt).series
    assert math.isnan(series["loss"].total.last)
    assert series["val_miou"].total.last == 0.6


LONG = {f"val/iou_of_each_class_by_its_name/thing_{number}": 1 / 3 for number in range(1203)}


@pytest.mark.parametrize(
    "text",
    [
        "step 1 loss=nan\n" + "".join(f"{name}: {value}\n" for name, value in LONG.items()),
        f"step 1 loss=nan\n{LONG}\n",
        json.dumps({"step": 1, **LONG, "loss": math.nan}) + "\n",
    ],
    ids=["a line each", "a line with no loss", "a line of 80 kB"],
)
def test_a_burst_of_printed_scores_is_read_whole(text):
    attempt = create_run(Spec("command")).claim_attempt(0)
    writer = EventWriter(attempt.events)
    listener = OutputListener(attempt.output, [], writer)
    attempt.output.write_text(text)
    listener.poll()
    writer.close()
    state = state_of(attempt)
    assert math.isnan(state.series["loss"].total.last)
    assert (set(LONG) - set(state.series), state.warnings) == (set(), {})


def test_the_last_loss_is_read_although_a_flood_has_used_up_the_budget():
    attempt = create_run(Spec("command")).claim_attempt(0)
    writer = EventWriter(attempt.events)
    listener = OutputListener(attempt.output, [], writer)
    with attempt.output.open("w", buffering=1) as log:
        log.write(f"{'.' * 999}\n" * 600 + "step 1 loss=1\n")
        listener.poll()
        log.write("step 2 loss=nan\n" + f"{'.' * 999}\n" * 200)
    listener.poll(final=True)
    writer.close()
    assert math.isnan(state_of(attempt).last_loss)
