import json
import math
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.record.events.lines import Aggregate, encode
from segtui.record.events.trust import Trust
from segtui.record.events.writer import QUEUE_LENGTH, EventWriter
from segtui.record.state.attempt import AttemptState
from segtui.record.state.endings import last_figures
from segtui.record.state.reader import AttemptReader, RunReader, read_run
from segtui.record.state.result import build_result, load_result
from segtui.record.state.series import BUCKETS, RECENT, Series
from segtui.record.storage.folder import create_run
from segtui.record.storage.spec import Spec
from segtui.report.headless import status_line
from segtui.report.summary import summary


def line(t, kind, **fields):
    return encode({"t": t, "ev": kind, **fields})


def loss(t, value):
    return line(t, "metrics", values={"loss": value})


def run_with(data, ranks=1):
    folder = create_run(Spec("command", ranks=ranks))
    attempt = folder.claim_attempt(0)
    (attempt.path / "job.jsonl").write_bytes(data)
    return folder, attempt


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def test_nan_and_infinity_survive_in_strict_json():
    data = loss(1, math.inf) + loss(2, 0.5) + loss(3, math.nan)
    for text in data.splitlines():
        json.loads(text, parse_constant=refuse)
    result = json.loads(json.dumps(build_result(read_run(run_with(data)[0]))), parse_constant=refuse)
    expected = {"first": "Infinity", "last": "NaN", "min": 0.5, "max": 0.5, "mean": 0.5, "count": 3, "nonfinite": 2}
    assert result["metrics"]["loss"] == expected


def test_a_line_is_read_only_once_it_is_whole():
    folder, attempt = run_with(loss(1, 0.9) + loss(2, 0.75)[:-4])
    reader = RunReader(folder)
    assert reader.poll().series("loss").total.count == 1
    with (attempt.path / "job.jsonl").open("ab") as file:
        file.write(loss(2, 0.75)[-4:])
    state = reader.poll()
    assert (state.series("loss").total.last, state.lost_events) == (0.75, 0)


def test_damaged_lines_are_counted_and_cost_nothing_else():
    torn = loss(2, 0.8)[:15]
    folder, attempt = run_with(loss(1, 0.9) + torn + loss(3, 0.7) + b"\0\xff\n" + loss(4, "x") + loss(5, 0.5) + torn)
    attempt.events.write_bytes(line(6, "end", status="ok"))
    state = read_run(folder)
    assert [point.mean for point in state.series("loss").points()] == [0.9, 0.7, 0.5]
    assert (state.status, state.lost_events) == ("ok", 4)
    assert "4 telemetry events" in state.warnings[0]


FIELDS = "values gauges items seconds done total name passed status cause results preview warning job trust ram_bytes "
FIELDS += "processes hardware versions device dropped artifact loss kind last message path key eta_s ram_limit_bytes"
ANY = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["ok", "failed", "NaN", "x"]),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=3),
    max_leaves=8,
)
KINDS = st.sampled_from(["start", "info", "phase", "metrics", "sample", "check", "end", "new"])
BODIES = st.dictionaries(st.sampled_from(FIELDS.split()), ANY, max_size=4)
LINES = st.binary(max_size=40) | st.builds(
    lambda t, kind, body: encode({"t": t, "ev": kind, **body}), st.floats(0, 2e9), KINDS, BODIES
)


@given(st.lists(LINES, max_size=12))
def test_any_bytes_give_a_result(lines):
    folder, attempt = run_with(b"".join(lines) + b"\n" + line(2e9, "metrics", values={"sentinel": 1.0}))
    attempt.events.write_bytes(b"".join(lines))
    result = build_result(read_run(folder))
    assert result["metrics"]["sentinel"]["count"] == 1
    assert folder.id in summary(json.loads(json.dumps(result), parse_constant=refuse))


def test_a_spike_stays_visible_in_bounded_memory():
    series = Series()
    for step in range(50_000):
        series.add(step * 0.5, Aggregate.of(1000.0 if step == 12_345 else 1.0))
    points = series.points()
    assert len(points) <= BUCKETS + RECENT
    assert [point.max for point in points].count(1000.0) == 1
    assert sum(point.values for point in points) == 50_000


def test_a_reader_that_starts_from_the_summary_agrees_with_one_that_read_everything():
    folder, attempt = run_with(
        b"".join(loss(t, 1 / t) for t in range(1, 2000)) + line(2000, "phase", name="a", total=5)
    )
    early = AttemptReader(attempt)
    early.poll()
    early.save_summary()
    with (attempt.path / "job.jsonl").open("ab") as file:
        file.write(b"".join(loss(t, 1 / t) for t in range(2000, 3000)))
    resumed = read_run(folder)
    attempt.summary.write_text('{"format": 1, "state": 3}')  # a damaged summary is only a lost shortcut
    replayed = read_run(folder)
    assert build_result(resumed) == build_result(replayed)
    assert [point[::2] for point in resumed.series("loss").points()] == [
        p[::2] for p in replayed.series("loss").points()
    ]


def test_logged_figures_replace_printed_ones_whichever_come_first():
    printed = {
        "t": 1,
        "ev": "metrics",
        "values": {"loss": 9.0},
        "items": 1,
        "seconds": 1,
        "unit": "it/s",
        "trust": Trust.PRINTED,
    }
    logged = {"t": 1, "ev": "metrics", "values": {"loss": 1.0}, "items": 32, "seconds": 1}
    for events in ([printed, logged, printed], [logged, printed]):
        state = AttemptState()
        for event in events:
            state.apply("job", event)
        assert (state.series["loss"].total.max, state.series["fps"].total.min, state.info) == (1.0, 32, {})


def test_a_rank_that_ended_early_adds_only_its_items_to_the_mean_speed():
    folder = create_run(Spec("segment", ranks=2))
    for rank, seconds in enumerate([10, 1]):
        folder.claim_attempt(rank).events.write_bytes(line(seconds, "metrics", items=5 * seconds, seconds=seconds))
    assert read_run(folder).mean_fps == 5.5


def test_listed_results_of_ranks_are_joined():
    folder = create_run(Spec("segment", ranks=3, summed=["failures"]))
    for rank, results in enumerate([{"failures": ["a"]}, {}, {"failures": ["b", "c"]}]):
        folder.claim_attempt(rank).events.write_bytes(line(1, "info", results=results))
    assert read_run(folder).results["failures"] == ["a", "b", "c"]


def test_ranks_add_up_and_a_slow_one_is_marked():
    folder = create_run(Spec("segment", ranks=3, summed=["done"]))
    now = folder.spec().created
    far = {"host": "node7", "boot": "b", "pid": 1, "started": "1"}
    for rank, rate in enumerate([10, 10, 2]):
        events = [
            line(now - 20, "start", supervisor=far, job=far),
            line(now - 20, "phase", name="work", total=500, done=0),
        ]
        for second in range(1, 21):
            events.append(line(now - 20 + second, "metrics", items=rate, seconds=1, done=rate * second))
            events.append(line(now - 20 + second, "sample", ram_bytes=1e9))
        folder.claim_attempt(rank).events.write_bytes(b"".join(events) + line(now, "info", results={"done": rate * 20}))
    state = read_run(folder)
    assert (state.status, state.stragglers, state.results) == ("running", {2}, {"done": 440})
    assert (state.series("fps").total.last, state.peak["ram_bytes"]) == (22, 3e9)
    assert (state.progress.done, state.progress.total, state.progress.eta_s) == (440, 1500, pytest.approx(230))


@pytest.mark.parametrize(("done", "whole"), [(0.6, 0), (1.999, 1), (2, 2)])
def test_an_item_that_is_partly_done_is_not_counted(done, whole):
    folder, _ = run_with(line(1, "phase", name="predicting", total=2, unit="items") + line(2, "metrics", done=done))
    state = read_run(folder)
    assert f"{whole}/2 items" in status_line(state)
    assert last_figures(state.ranks[0].attempt)["done"] == whole


def test_a_silent_run_on_another_host_is_lost():
    folder, attempt = run_with(b"")
    far = {"host": "node7", "boot": "b", "pid": os.getpid(), "started": "1"}
    attempt.events.write_bytes(line(folder.spec().created - 1000, "start", supervisor=far, job=far))
    assert load_result(folder)["status"] == "lost"


def test_a_writer_with_no_disk_drops_and_counts_then_recovers():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "later", "job.jsonl")
        writer = EventWriter(path)
        for _ in range(QUEUE_LENGTH + 10):
            writer.emit("metrics", values={"loss": 1.0})
        assert not writer.flush()
        path.parent.mkdir()
        writer.flush()
        writer.close()
        state = read_run(run_with(path.read_bytes())[0])
    assert (state.series("loss").total.count, state.lost_events) == (QUEUE_LENGTH, 10)
