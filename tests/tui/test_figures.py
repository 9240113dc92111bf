"""A figure on the screen is what it claims to be: of this rank, at this time, of a run that exists."""

import pytest

from segtui.report.comparison.build import compare_runs
from segtui.tui.content.banner import outcome, progress_line
from segtui.tui.content.machine import processes_page
from segtui.tui.content.overview import run_details
from segtui.tui.content.status import status_column
from segtui.tui.screens.compare import brief_table
from segtui.tui.state.history import HistorySource
from segtui.tui.state.snapshot import RunSource
from segtui.tui.text.styled import cut, ink
from segtui.tui.widgets.preview import caption_lines
from tests.tui import recorded
from tests.tui.driving import opened
from tests.tui.recorded import Recording

pytestmark = pytest.mark.usefixtures("frozen")


def text_of(lines):
    return "\n".join("".join(segment.text for segment in line) for line in lines)


def test_a_dead_rank_adds_nothing_to_the_speed():
    assert " 248/s " in text_of([progress_line(RunSource(recorded.ranked_run()).read(), 120)])


def test_a_rank_that_has_not_started_is_not_given_the_processes_of_another():
    source = RunSource(Recording("a-x", ranks=2).start().train(30).folder)
    source.rank = 1
    assert text_of(processes_page(source.read(), 100)) == "No process has been sampled."


def test_the_gauges_of_a_dead_rank_say_that_they_are_old():
    source = RunSource(recorded.ranked_run())
    assert "as last sampled" not in text_of(status_column(source.read(), 32))
    source.rank = 5
    assert "Rank 5 · as last sampled" in text_of(status_column(source.read(), 32))


def test_a_stopped_run_keeps_its_latest_metrics_beside_its_early_results():
    run = Recording("a-x").start().train(30).emit(30, "info", results={"images": 8})
    said = text_of(status_column(RunSource(run.end(30, "stopped")).read(), 32))
    assert "iou" in said and "images" in said and "as last sampled" in said


def test_the_last_memory_stands_against_the_ceiling_that_applied():
    last = {"ram_bytes": 2.1e9, "shm_bytes": 0, "ram_limit_bytes": 32e9, "done": 3, "total": 9}
    run = Recording("a-x", limits={"ram_bytes": 2e9}).start().end(9, "failed", kind="k", message="m", last=last)
    assert text_of(outcome(RunSource(run).read(), 76)).endswith("Last seen:   done 3/9   RAM 2.10 GB of 2.00 GB")


def test_the_history_gives_every_value_of_a_swept_option():
    sweep = Recording("a-x", options={"lr": 0.1, "epochs": 2}, sweep={"lr": [0.1, 0.2]}).start()
    sweep.emit(1, "info", variants=[{"options": {"lr": lr}} for lr in (0.1, 0.2)]).end()
    assert "0.1, 0.2" in text_of(run_details(HistorySource().read()[0], 40))


async def test_the_history_gives_a_live_runs_time_left_or_else_its_loss():
    recorded.live_run()
    Recording("a-x").start().emit(120, "metrics", values={"loss": 0.25})
    async with opened() as user:
        await user.sees("50% train, 1m 40s left", "loss 0.250")


async def test_a_run_that_is_deleted_while_open_says_so():
    folder = recorded.live_run()
    async with opened(folder) as user:
        folder.path.rename("gone")
        await user.sees("✗ deleted", "what was last read", "epoch 12")
        await user.until(lambda: not any(word in user.text for word in ("running", " left", "x stop", "a again")))
        await user.press("2", "1", "escape")
        await user.sees("No runs yet")


async def test_a_comparison_says_that_one_of_its_runs_was_deleted():
    folder = recorded.dead_run()
    async with opened(recorded.finished_run(), folder) as user:
        folder.path.rename("gone")
        await user.sees("1 deleted, shown as last read")
        assert user.app.screen.feed.error is None


def test_a_long_start_that_labels_share_is_dropped_at_a_word():
    folders = [recorded.finished_run(f"b{n}-x", lr=f"/data/a-long-folder/images-{n}") for n in (1, 2)]
    assert "A …images-1 " in text_of(brief_table(compare_runs(folders), 76))


def test_a_caption_breaks_after_its_name_and_not_before_its_figure():
    caption = "cells-03.jpg: after epoch 4, IoU 0.53"
    assert text_of(caption_lines(caption, 32)) == "cells-03.jpg:\nafter epoch 4, IoU 0.53"
    assert text_of(caption_lines(caption, 40)) == caption


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("speed 79.5 items", "speed … "),
        ("at 1,234,567", "at …    "),
        ("lr 1.5e-05", "lr …    "),
        ("of 1234 items", "of 1234…"),
        ("id a1b2345678", "id a1b2…"),
        ("日本 123456", "日本 …  "),
    ],
)
def test_a_number_is_never_cut_short(text, shown):
    assert text_of([cut([ink(text)], 8)]) == shown
