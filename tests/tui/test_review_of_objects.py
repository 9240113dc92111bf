"""The Review tab on objects, by its keys."""

import pytest

from segtui.review.writer import ReviewWriter
from segtui.tui.terminal.capabilities import Capabilities
from tests.review.objects import add_stack, cells, reviewed, scene
from tests.review.test_exports import command
from tests.review.volumes import CLASSES, stored
from tests.tui.recorded import Recording
from tests.tui.test_review import reviewing


@pytest.fixture
def run(tmp_path):
    recording, (true, found) = Recording("e5e5e5-leaves", workload="evaluate").start(), scene()
    reviewed(recording.folder.artifacts, tmp_path, {"good": (true, true), "bad": (true, found.take(range(1, 8)))})
    return recording.end()


async def test_objects_are_counted_visited_and_can_give_way_to_pixels(run):
    async with reviewing(run, size=(120, 36)) as user:
        await user.sees("true→found", "8→7  0.533", "missed 3", "false 1", "merged 0", "split 1", "wrong class 1")
        await user.press("n")
        await user.sees("1 of 6: leaf, split", "truth leaf 6 (split)")
        await user.press("N")
        await user.sees("6 of 6: leaf, false", "truth nothing")
        await user.press("0", "o")
        await user.sees("mIoU", "missed 4.2%", "o objects")
        await user.press("o", "j", "n")
        await user.sees("8 true  8 found", "No object is wrong here.")


async def test_a_small_terminal_without_colour_has_every_count(run):
    async with reviewing(run, size=(80, 24), capabilities=Capabilities(0, unicode=False)) as user:
        await user.sees("8>7", "m missed 3", "s split 1", "w wrong class 1", "ssss", "mmmm")


async def test_n_goes_to_the_slice_of_each_wrong_object(tmp_path):
    recording = Recording("e5e5e5-cells", workload="evaluate").start()
    with ReviewWriter(recording.folder.artifacts, CLASSES, score_name="F1") as writer:
        add_stack(writer, *stored(tmp_path / "a.nii", cells()))
    async with reviewing(recording.end()) as user:
        await user.sees("4→2", "F1 0.667", "merged 2")
        await user.press("n")
        await user.sees("1 of 2: liver, merged", "axial 2")
        await user.press("n")
        await user.sees("2 of 2: liver, missed", "axial 7")


def test_the_html_report_counts_the_objects(run, tmp_path):
    command("export", run.id, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Of 8 true and 7 found objects" in page and "split" in page and "F1 0.533" in page
