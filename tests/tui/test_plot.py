import math
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.record.events.lines import Aggregate
from segtui.record.state.series import Series
from segtui.report.charts.axes import linear_scale, log_scale, time_label
from segtui.report.charts.curves import Curve
from segtui.report.charts.plot import Plot, Trace
from segtui.tui.plot.chart import draw_chart
from segtui.tui.plot.view import ChartOptions, Timeline
from segtui.tui.text.styled import width_of
from segtui.tui.text.styles import TRACES
from segtui.tui.widgets import charts


def curve_of(series):
    figures = series.summary()
    return Curve(series.points(), *(figures[key] for key in ("first", "last", "min", "max", "count", "nonfinite")))


def drawn(values, size=(60, 12), timeline=None, amount=False, **options):
    series = Series()
    for t, value in enumerate(values):
        series.add(t, value if isinstance(value, Aggregate) else Aggregate.of(value))
    plot = Plot("fps" if amount else "loss", "Loss", traces=[Trace(curve_of(series), 0)], phases=[(0, "train")])
    lines = draw_chart(plot, timeline or Timeline(max(len(values) - 1, 1)), ChartOptions(**options), *size).lines
    assert {width_of(line) for line in lines} == {size[0]}
    return ["".join(segment.text for segment in line) for line in lines]


def inked_rows(lines):
    return [y for y, line in enumerate(lines) if any("\u2800" < character <= "\u28ff" for character in line)]


@settings(max_examples=300)
@given(
    st.lists(st.floats(), min_size=1, max_size=12),
    st.tuples(st.integers(8, 90), st.integers(2, 30)),
    st.lists(st.sampled_from([-0.3, 0.2, 0.5, 2]), max_size=4),
    *[st.booleans()] * 3,
)
def test_any_values_give_a_chart_of_the_size_asked_for(values, size, moves, amount, log, smooth):
    timeline = Timeline(max(len(values) - 1, 1))
    for move in moves:
        timeline = timeline.zoomed(move) if move > 0.4 else timeline.moved(move)
    assert len(drawn(values, size, timeline, amount, log=log, smoothing=0.9 * smooth)) in (1, size[1])


def test_a_constant_is_a_line_in_the_middle():
    assert inked_rows(drawn([3.0] * 9)) in ([5], [6])


def test_one_point_is_a_mark_that_can_be_seen():
    assert "●" in "".join(drawn([0.5]))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_not_finite_is_marked_and_counted_and_leaves_the_scale_alone(bad):
    lines = drawn([1, 2, bad, 2, 1], (80, 12))
    assert "× 1 not finite" in lines[0] and "peak 2" in lines[0] and "×" in lines[1]
    assert inked_rows(lines) == inked_rows(drawn([1, 2, 2, 2, 1], (80, 12)))


def test_one_spike_among_a_million_values_is_seen():
    flat, spiked = Aggregate.load([200, 200, 1, 1, 1, 1, 0]), Aggregate.load([200, 299, 1, 100, 1, 1, 0])
    assert inked_rows(drawn([flat] * 1234 + [spiked] + [flat] * 3765))[0] <= 2


def test_the_cursor_reads_the_value_at_its_time():
    assert "at 2s  7.00" in drawn([1.0, 3.0, 7.0, 2.0], timeline=Timeline(3, cursor=2.1))[0]


def test_a_zoomed_chart_says_so_since_its_figures_are_still_the_whole_runs():
    assert "Loss zoom" in drawn([1.0] * 9, timeline=Timeline(8).zoomed(0.5))[0]


def test_zooming_keeps_the_cursor_in_view_and_ends_at_the_whole_run():
    timeline = Timeline(100, cursor=20).zoomed(0.5).zoomed(0.5)
    assert timeline.window == (15, 40)
    assert timeline.moved(-0.4).window == (10, 35)
    assert timeline.zoomed(8).window == (0, 100)


@pytest.mark.parametrize(
    ("scale", "labels"),
    [
        (linear_scale("ram_bytes", 0, 1.9e9, 12), ["0", "0.5GB", "1.0GB", "1.5GB"]),
        (linear_scale("loss", 1.0001, 1.0003, 8), ["1.0001", "1.0002", "1.0003"]),
        (linear_scale("lr", 0, 2e-5, 8), ["0", "1e-5", "2e-5"]),
        (linear_scale("step_s", 0, 0.2, 8), ["0", "100ms", "200ms"]),
        (log_scale("loss", 0.01, 0.1, 12), ["0.01", "0.02", "0.05", "0.1"]),
    ],
)
def test_axes_have_round_labels_with_units(scale, labels):
    assert [label for _, label in scale.ticks] == labels


def test_time_labels():
    assert [time_label(t) for t in (0, 90, 7200, 90000)] == ["0s", "1m30s", "2h", "1d1h"]


def test_a_curve_that_begins_late_fills_its_chart_until_it_is_zoomed():
    series = Series()
    for t in range(600, 701):
        series.add(t, Aggregate.of(1.0))
    plot = Plot("loss", "Loss", traces=[Trace(curve_of(series), 0)])
    assert Timeline(700).window_for(plot) == (595, 700)
    assert Timeline(700).zoomed(0.5).window_for(plot) == (350, 700)
    assert Timeline(7000).window_for(plot) == (0, 7000)


def test_zoom_and_the_cursor_start_from_the_stretch_that_a_late_curve_shows():
    assert Timeline(700).zoomed(0.5, (600, 700)).window == (650, 700)
    assert Timeline(700).zoomed(2, (600, 700)) == Timeline(700)
    assert Timeline(700, cursor=650).moved(-0.1, (600, 700)).cursor == 640


@pytest.mark.parametrize(("cursor", "reading"), [(1000, "n/a"), (5000, "2.00"), (9300, "n/a")])
def test_an_overlaid_curve_has_no_value_before_it_begins_or_after_it_ends(cursor, reading):
    def trace(label, times, value):
        series = Series()
        for t in times:
            series.add(t, Aggregate.of(value))
        return Trace(curve_of(series), 0, label)

    plot = Plot("loss", "Loss", traces=[trace("A", (0, 10_000), 1.0), trace("B", (2000, 9000), 2.0)])
    top = draw_chart(plot, Timeline(10_000, cursor=cursor), ChartOptions(), 80, 12).lines[0]
    assert f"A 1.00  B {reading}" in "".join(segment.text for segment in top)


def two_curves(train, val):
    """Train spans the scale, and then both run level."""
    traces = []
    for label, colour, values in (("train", 0, [0, 2] + [train] * 20), ("val", 1, [val] * 22)):
        series = Series()
        for t, value in enumerate(values):
            series.add(t, Aggregate.of(value))
        traces.append(Trace(curve_of(series), colour, label))
    return draw_chart(Plot("loss", "Loss", traces=traces), Timeline(21), ChartOptions(), 60, 10).lines[1:-1]


def test_curves_in_the_same_cells_each_keep_their_own_dots_and_colour():
    cells = [(mark, segment.style.color) for segment in two_curves(0.0, 0.15)[-1] for mark in segment.text][20:50]
    assert len(set(cells)) == 2 and {colour for _, colour in cells} == {TRACES[0].color, TRACES[1].color}
    assert len({mark for mark, _ in cells}) == 2


@pytest.mark.parametrize(("low", "high"), [(0.0, 0.15), (1.05, 1.2), (1.1, 1.101), (1.85, 2.0), (0.2, 1.5)])
def test_labels_stand_in_the_order_of_their_curves(low, high):
    def rows(lines):
        texts = ["".join(segment.text for segment in line) for line in lines]
        return [next(row for row, text in enumerate(texts) if label in text) for label in ("train", "val")]

    train, val = rows(two_curves(low, high))
    assert val < train
    train, val = rows(two_curves(high, low))
    assert train < val


def test_live_charts_skip_a_snapshot_but_never_a_new_metric_or_the_last(monkeypatch):
    clock, drawn = SimpleNamespace(now=0), []
    monkeypatch.setattr(charts, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(charts.Charts, "choose", lambda self, chart: None)
    monkeypatch.setattr(charts.Chart, "show", lambda self, plot: drawn.append(clock.now))
    four = charts.Charts()
    for clock.now, title, live in [(0, "a", True), (1, "a", True), (2, "a", True), (3, "b", True), (4, "b", False)]:
        four.show(lambda metric, title=title: Plot(metric, title), clock.now, live)
    assert sorted(set(drawn)) == [0, 2, 3, 4]
