import csv
import json
import math
import os
import re
import resource
import shutil
import tracemalloc
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from segtui.errors import InputError
from segtui.record.events.lines import encode, plain
from segtui.record.events.trust import Trust
from segtui.record.state.result import load_result
from segtui.record.state.series import Point
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import create_run
from segtui.record.storage.output import clean
from segtui.record.storage.spec import Spec
from segtui.report.charts.curves import Curve
from segtui.report.charts.plot import Plot, Trace
from segtui.report.comparison.variants import slot_file
from segtui.report.export import markdown, write_export
from segtui.report.export.charts import Layout

START = 1_800_000_000
FORMATS = ("html", "md", "csv", "json")
SCRIPT = '</title></svg>"><script>alert(1)</script>'
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
WHO = {"host": "node7", "boot": "b", "pid": 1, "started": "1"}


def write_attempt(folder, events, *, start=0, rank=0, status="ok", cause=None, cpu="EPYC 7763"):
    """`events` are (seconds from the start, kind, fields)."""
    attempt, t = folder.claim_attempt(rank), START + start
    facts = {"device": "cpu", "hardware": {"cpu": cpu, "ram_bytes": 64e9}, "versions": {"torch": "2.14.1"}}
    own = [
        {"t": t, "ev": "start", "supervisor": WHO, "job": WHO},
        {"t": t, "ev": "info", **facts},
        {"t": t + 0.5, "ev": "sample", "ram_bytes": 2e9, "ram_kind": "pss", "ram_limit_bytes": 3e9},
        {"t": t + max([1, *(event[0] for event in events)]), "ev": "end", "status": status, "cause": cause},
    ]
    attempt.events.write_bytes(b"".join(map(encode, own)))
    lines = (encode({"t": t + at, "ev": kind, **fields}) for at, kind, fields in events)
    (attempt.path / "job.jsonl").write_bytes(b"".join(lines))
    return attempt


def steps(losses, speed=10):
    return [
        (step, "metrics", {"values": {"loss": loss}, "done": step, "items": speed, "seconds": 1})
        for step, loss in enumerate(losses, 1)
    ]


def make_run(events=None, *, name="cracks", lr=0.000123456, spec=None, **attempt):
    folder = create_run(Spec("toy", name=name, options={"lr": lr, "seed": 7}, **spec or {}))
    write_attempt(folder, steps([0.9, 0.5, 0.25]) if events is None else events, **attempt)
    return folder


def preview(folder, name="mask.png", caption=""):
    Image.new("RGB", (1800, 600), "red").save(folder.artifacts / name)
    return 1, "info", {"preview": {"path": f"artifacts/{name}", "caption": caption}}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(re.sub(r"<style>.*?</style>", "", source, count=1, flags=re.DOTALL))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find(self, wanted):
        return [found for tag, found in self.elements if wanted in (tag, found.get("class"))]


@pytest.fixture
def export(tmp_path):
    def run(kind, *folders):
        path = tmp_path / f"report.{kind}"
        write_export(folders, path, overwrite=True)
        text = path.read_text(encoding="utf-8")
        if kind == "json":
            return json.loads(text, parse_constant=pytest.fail)
        if kind == "csv":
            return list(csv.DictReader(text.splitlines()))
        return Page(GITHUB.render(text) if kind == "md" else text)

    return run


@pytest.fixture
def sweep():
    folder = create_run(Spec("toy", name="tune", sweep={"lr": [0.1, 0.2]}, repeats=2, fail_if_slower=0.05))
    write_attempt(folder, [])
    (folder.path / "variants").mkdir()
    for variant, lr in enumerate([0.1, 0.2]):
        for repeat in range(2):
            events = steps([0.9, 0.5], speed=100 * (variant + 1) + repeat)
            run = make_run(events, lr=lr, start=10 * (2 * variant + repeat), spec={"parent": folder.id})
            write_json(slot_file(folder, variant, repeat), load_result(run))
    return folder


def values(rows, metric, column="value"):
    return [float(row[column]) for row in rows if row["metric"] == metric]


@pytest.mark.parametrize("kind", ["html", "md"])
def test_a_report_names_the_hardware_versions_options_and_figures(export, kind):
    text = export(kind, make_run()).text
    for fact in ("cracks", "EPYC 7763", "64.0 GB", "2.14.1", "0.000123456", "2.00 GB", "PSS", "0.250"):
        assert fact in text


@pytest.mark.parametrize("kind", ["html", "md"])
def test_a_failed_run_gives_its_cause_and_the_end_of_its_output(export, kind):
    folder = make_run(status="failed", cause={"kind": "gpu-oom", "message": "It ran out.", "advice": "Halve it."})
    folder.attempts()[0].output.write_text("early\n" * 99 + "```\n<b>x</b>\n\x1b[31mOutOfMemoryError\x1b[0m\n")
    page = export(kind, folder)
    assert page.text.index("It ran out.") < page.text.index("Halve it.") < page.text.index("Peak RAM")
    assert "```\n<b>x</b>\nOutOfMemoryError" in page.text


@pytest.mark.parametrize("kind", ["html", "md"])
def test_checks_warnings_and_nested_results_are_shown(export, kind):
    results = {
        "cache": {"ram_bytes": 5e6},
        "stages": [{"stage": "decode", "step_s": 0.25}],
        "by": {"car": {"iou": 0.5}},
    }
    events = [
        (1, "info", {"results": results, "warning": {"key": "k", "message": "RAM grows."}}),
        (1, "check", {"name": "masks", "passed": False, "message": "They differ."}),
    ]
    text = export(kind, make_run(events)).text
    for fact in ("cache.ram_bytes", "5.00 MB", "decode", "250 ms", "car", "RAM grows.", "Failed: masks"):
        assert fact in text


def test_the_page_has_charts_and_overlays_and_loads_nothing(export):
    folder = create_run(Spec("toy"))
    write_attempt(folder, [*(preview(folder, f"{n}.png", f"frame {n}") for n in range(30)), *steps([0.9, 0.5])])
    page = export("html", folder)
    assert [svg["aria-label"] for svg in page.find("svg")] == ["Loss over time", "FPS over time", "RAM over time"]
    assert len(page.find("ceiling")) == 1
    captions = [image["alt"] for image in page.find("img")]
    assert (len(captions), captions[0], captions[-1]) == (12, "frame 0", "frame 29")
    addresses = [found[key] for _, found in page.elements for key in ("src", "href") if key in found]
    assert all(address.startswith("data:image/jpeg;base64,") for address in addresses)


def test_an_overlay_that_is_missing_damaged_or_outside_the_run_is_left_out(export, tmp_path):
    folder = create_run(Spec("toy"))
    events = [preview(folder, name, name) for name in ("good.png", "gone.png", "cut.png", "link.png")]
    (folder.artifacts / "gone.png").unlink()
    os.truncate(folder.artifacts / "cut.png", 100)
    (folder.artifacts / "link.png").rename(tmp_path / "private.png")
    (folder.artifacts / "link.png").symlink_to(tmp_path / "private.png")
    write_attempt(folder, events)
    assert [image["alt"] for image in export("html", folder).find("img")] == ["good.png"]


@pytest.mark.parametrize(
    "losses", [[0.5], [2.0] * 5, [0.0, 0.0], [math.nan] * 3, [1, math.inf, -1], [1.7e308, -1.7e308], [5e-324, 1e-320]]
)
def test_awkward_series_are_drawn_inside_their_chart(export, losses):
    folder = make_run(steps(losses))
    page = export("html", folder)
    drawn = [float(n) for line in page.find("line") for n in re.split("[M ,]", line["d"]) if n]
    assert drawn and all(0 <= n <= 520 for n in drawn)
    assert bool(page.find("nonfinite")) == (not all(map(math.isfinite, losses)))
    assert "Loss" in export("md", folder).text
    assert export("json", folder)["metrics"]["loss"]["count"] == len(losses)
    assert plain(values(export("csv", folder), "loss")) == plain([float(loss) for loss in losses])


@given(st.floats(allow_nan=False), st.floats(allow_nan=False), st.sampled_from(["loss", "ram_bytes", "step_s"]))
def test_any_range_has_an_axis(one, other, name):
    ends = sorted((min(abs(value), 1e11), value) for value in (one, other))
    curve = Curve([Point(t, value, value, value, 1, 0) for t, value in ends], one, other, None, None, 2, 0)
    layout = Layout.of(Plot(name, name, traces=[Trace(curve, 0)]))
    for axis in (layout.scale, layout.along):
        assert 2 <= len(axis.ticks) <= 10
        assert 0 <= axis.share(one) <= 1


@pytest.mark.parametrize("kind", FORMATS)
def test_a_run_that_has_not_started_can_be_exported(export, kind):
    folder = create_run(Spec("toy"))
    exported = export(kind, folder)
    assert exported == [] if kind == "csv" else "queued" in (exported["status"] if kind == "json" else exported.text)
    assert export(kind, folder, make_run())


@pytest.mark.parametrize("kind", ["html", "md"])
@pytest.mark.parametrize("compared", [False, True])
def test_markup_from_a_user_or_a_job_stays_text(export, kind, compared):
    folder = create_run(Spec("toy", name=SCRIPT, description=SCRIPT, options={SCRIPT: SCRIPT, "lr": SCRIPT}))
    events = [
        (1, "phase", {"name": SCRIPT}),
        (1, "info", {"results": {SCRIPT: [{SCRIPT: SCRIPT}]}, "warning": {"key": "k", "message": "\ud800\x00"}}),
        preview(folder, caption=SCRIPT),
        (9, "metrics", {"values": {SCRIPT: 1.0}}),
    ]
    write_attempt(
        folder, events, status="failed", cause=dict.fromkeys(("kind", "message", "advice"), SCRIPT), cpu=SCRIPT
    )
    page = export(kind, folder, *([make_run()] if compared else []))
    assert not page.find("script")
    assert SCRIPT in page.text


@given(st.text() | st.lists(st.sampled_from([*"\\`*_[]()<>|~&#@!-+=1. \na", "&lt;", "---"])).map("".join))
def test_any_text_renders_in_markdown_as_it_reads(text):
    escaped = markdown.escape(text)
    for source, tags in ((escaped, {"p"}), (f"| {escaped} |\n|---|", {"table", "thead", "tr", "th"})):
        page = Page(GITHUB.render(source))
        assert {tag for tag, _ in page.elements} <= tags
        assert page.text.replace("\u2060", "").split() == clean(text).replace("\u2060", "").split()


def test_markdown_mentions_nobody_and_leaves_plain_names_readable():
    assert not re.search(r"@octocat|#12\b", markdown.escape("@octocat #12"))
    assert not re.search(r"GH-12|repo#3|:fire:", markdown.escape("GH-12 owner/repo#3 cuda:fire:1"))
    assert markdown.escape("val_iou 0.5 (from 0.25)") == "val_iou 0.5 (from 0.25)"


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1+1", "@SUM(A1)", "\t=cmd()"])
def test_a_formula_stays_text_in_the_csv_and_a_negative_number_a_number(export, name):
    events = [(1, "phase", {"name": name}), (2, "metrics", {"values": {name: -2.5}})]
    row = export("csv", make_run(), make_run(events, name=name))[-1]
    assert [row[column][0] for column in ("variant", "phase", "metric")] == ["'"] * 3
    assert row["value"] == "-2.5"


def test_the_csv_has_every_event_where_the_charts_have_buckets(export):
    losses = [1 / step for step in range(1, 3001)]
    folder = make_run(steps(losses))
    rows = export("csv", folder)
    assert values(rows, "loss") == losses
    assert values(rows, "loss", "step") == values(rows, "loss", "elapsed_s") == list(range(1, 3001))
    assert (set(values(rows, "fps")), values(rows, "ram_bytes")) == ({10}, [2e9])
    series = export("json", folder)["series"]["loss"]
    assert len(series["mean"]) < 1000
    assert (sum(series["count"]), max(series["max"])) == (3000, 1)


def test_a_csv_row_keeps_what_the_job_aggregated(export):
    row = export("csv", make_run([(1, "metrics", {"values": {"loss": [4, 6.0, 1.0, 3.0, 3.0, 1.5, 1]}})]))[-1]
    assert [row[key] for key in ("value", "min", "max", "last", "count", "nonfinite")] == [
        "2",
        "1",
        "3",
        "1.5",
        "4",
        "1",
    ]


def test_the_csv_leaves_out_printed_values_that_logged_ones_replaced(export):
    printed = (0.5, "metrics", {"values": {"loss": 9.0, "lr": 0.1}, "trust": Trust.PRINTED})
    rows = export("csv", make_run([printed, *steps([0.5])]))
    assert (values(rows, "loss"), values(rows, "lr")) == ([0.5], [0.1])


def test_ranks_and_resumes_are_told_apart_and_the_pause_takes_no_time(export):
    folder = make_run(steps([0.9]), status="stopped", spec={"ranks": 2})
    write_attempt(folder, steps([0.5]), start=50_000)
    write_attempt(folder, steps([0.8]), rank=1)
    rows = [row for row in export("csv", folder) if row["metric"] == "loss"]
    assert [(row["rank"], row["attempt"], float(row["elapsed_s"])) for row in rows] == [
        ("0", "0", 1),
        ("0", "1", 2),
        ("1", "0", 1),
    ]
    assert "node7" in export("html", folder).text


def paced(unit):
    return [(at, kind, {**fields, "unit": unit}) for at, kind, fields in steps([0.9, 0.5])]


def test_the_table_of_ranks_names_the_unit_of_their_speed(export):
    folder = make_run(paced("steps/s"), spec={"ranks": 2})
    write_attempt(folder, paced("steps/s"), rank=1)
    assert "items/s" not in export("md", folder).text


def test_the_page_draws_training_and_validation_in_one_chart_with_the_figures_of_each(export):
    events = [*steps([0.9, 0.5, 0.25]), *((t, "metrics", {"values": {"val_loss": 2 / t}}) for t in (1, 2))]
    page = export("html", make_run(events))
    assert [svg["aria-label"] for svg in page.find("svg")] == ["Loss over time", "FPS over time", "RAM over time"]
    text = " ".join(page.text.split())
    assert "train min 0.250 peak 0.900 last 0.250 val min 1.00 peak 2.00 last 1.00" in text
    assert "train 0.250 at 3sval 1.00 at 2s" in text  # under the pointer, each curve says when its value is from


def test_the_page_names_only_an_outlier_that_the_scale_leaves_out(export):
    losses = [1 + step / 100 for step in range(20)]
    assert "an outlier of 50.0 is cut off" in export("html", make_run(steps([*losses, 50.0]))).text
    assert "outlier" not in export("html", make_run(steps(losses))).text


def test_a_chart_of_speeds_in_two_units_says_which_is_whose(export):
    page = export("html", make_run(paced("it/s")), make_run(paced("img/s"), lr=0.5))
    assert "A: it/s; B: img/s" in page.text


@pytest.mark.parametrize(
    ("losses", "line"), [([0.3, 0.1 + 0.2, 0.3], ""), ([1, 0, "NaN", "Infinity"], "█▁××"), ([1, "NaN", 1], "▁×▁")]
)
def test_a_sparkline_marks_nan_and_makes_nothing_of_rounding(export, losses, line):
    text = export("md", make_run(steps(losses))).text
    assert "".join(re.findall(f"[{markdown.LEVELS}×]", text)) == line


def test_the_csv_is_streamed(tmp_path):
    folder = make_run([(1, "phase", {"name": "long" * 200}), *steps([0.5] * 4000)])
    write_export([make_run()], tmp_path / "imports.csv")
    tracemalloc.start()
    write_export([folder], tmp_path / "long.csv")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "long.csv").stat().st_size


def test_the_csv_reads_more_event_files_than_can_be_open_at_once(export):
    folder = make_run([])
    for n in range(400):
        events = ({"t": START + n + half, "ev": "metrics", "values": {"loss": 1.0}} for half in (0, 0.5))
        (folder.attempts()[0].path / f"job-{n}.jsonl").write_bytes(b"".join(map(encode, events)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert len(values(export("csv", folder), "loss")) == 800
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_the_json_of_a_run_is_its_result_and_more(export):
    folder = make_run()
    document = export("json", folder, folder)
    assert document.items() >= load_result(folder).items()
    assert document["series"]["loss"]["mean"] == [0.9, 0.5, 0.25]
    assert document["spec"]["options"]["seed"] == 7


@pytest.mark.parametrize("kind", ["html", "md"])
def test_a_comparison_shows_what_differs_and_says_what_is_shared_once(export, kind):
    text = export(kind, make_run(lr=0.1), make_run(steps([0.5], speed=20), lr=0.2, cpu="Xeon 8480", start=10)).text
    for fact in ("lr=0.1", "lr=0.2", "2.00x", "What differs", "EPYC 7763", "Xeon 8480", "Hardware differs"):
        assert fact in text
    assert text.count("2.14.1") == 1


def test_a_sweep_brings_its_runs_and_its_gate(export, sweep):
    document = export("json", sweep)
    assert [run["variant"] for run in document["runs"]] == ["lr=0.1", "lr=0.1", "lr=0.2", "lr=0.2"]
    assert document["comparison"]["rows"][1]["verdict"] == "faster"
    assert len({(row["run"], row["variant"]) for row in export("csv", sweep)}) == 4
    assert len(export("html", sweep).find("line")) == 4 * 3
    assert "Gate passed" in export("md", sweep).text


def test_a_sweep_outlives_a_deleted_run(export, sweep):
    gone = export("json", sweep)["runs"][0]
    shutil.rmtree(gone["dir"])
    assert export("json", sweep)["runs"][0]["series"] is None
    assert len({row["run"] for row in export("csv", sweep)}) == 3
    assert all(f"{gone['id']} (deleted)" in export(kind, sweep).text for kind in ("html", "md"))


def test_charts_say_when_they_leave_variants_out(export):
    page = export("html", *(make_run(lr=n, start=10 * n) for n in range(10)))
    assert len(page.find("line")) == 8 * 3
    assert "the first 8 variants" in page.text
    assert "lr=9" in page.text


def test_an_existing_file_is_kept_unless_asked(tmp_path):
    path = tmp_path / "notes.md"
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_export([make_run()], path)
    assert path.read_text() == "mine"


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fill(subject, file):
        file.write("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(markdown, "write", fill)
    (tmp_path / "notes.md").write_text("mine")
    with pytest.raises(InputError, match="No space left"):
        write_export([make_run()], tmp_path / "notes.md", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
