"""The Review tab on volumes, by its keys and the mouse."""

import json

import numpy as np
import pytest
from textual import events

from segtui.data.classes import Class
from segtui.review.flags import Flags
from segtui.review.writer import ReviewWriter
from segtui.tui.screenshot import capture
from segtui.tui.terminal.capabilities import Capabilities
from tests.review.test_exports import command
from tests.review.volumes import CLASSES, CT, add, patient, stored
from tests.tui.recorded import Recording
from tests.tui.test_review import reviewing


@pytest.fixture
def run(tmp_path):
    recording, (values, truth, predicted) = Recording("e5e5e5-organs", workload="evaluate").start(), patient()
    with ReviewWriter(recording.folder.artifacts, CLASSES, CT) as review:
        add(review, "good", *stored(tmp_path / "good.nii", [values, truth, truth], "PIL"))
        add(review, "bad", *stored(tmp_path / "bad.nii", [values, truth, predicted]))
        review.note("bad:1", "Suspect: a spleen", (4, 4, 2, 2))
    return recording.end()


async def test_a_case_opens_at_its_worst_slice_scrolls_and_comes_back(run):
    async with reviewing(run, size=(160, 45)) as user:
        await user.sees("bad  ■ spleen ■ liver", "Dice 0.473", "axial 5", "missed 60", "1.5×1.5×10 mm", "on slice 1")
        await user.press("full_stop")
        await user.sees("axial 6", "missed 0")
        await user.press("less_than_sign", "right")
        await user.sees("axial 1", "missed 4")
        viewer = user.app.screen.query_one("Viewer")
        viewer.post_message(events.MouseScrollUp(viewer, 40, 10, 0, 0, 0, False, False, False))
        await user.sees("axial 2")
        await user.press("w")
        await user.sees("axial 5")
        await user.press("n")
        await user.sees("60 px missed", "z 5  truth liver  predicted background")
        await user.press("s")
        await user.sees("x 4 y 4 z 1  truth spleen  predicted background  -829 HU")
        await user.press("0", "p", "w")
        await user.sees("coronal 21", "missed 6")
        await user.press("c")
        await user.sees("List the images of")
        await user.press("end", "enter")
        await user.sees("coronal 5", "missed 2")  # where the spleen is worst


async def test_three_planes_follow_a_click(run):
    async with reviewing(run, size=(80, 24)) as user:
        await user.press("t")
        await user.sees("axial 5", "coronal 20", "sagittal 32")
        y, line = next((y, line) for y, line in enumerate(user.text.splitlines()) if "coronal 20" in line)
        await user.pilot.click(offset=(line.index("coronal"), y + 1))
        await user.sees("axial 7", "coronal 20", "sagittal 38", "x 38 y 20 z 7")


async def test_the_window_moves_has_presets_and_stays_from_one_ct_to_the_next(run):
    async with reviewing(run) as user:
        await user.sees("window 400 level 40 HU")
        await user.press("right_curly_bracket", "left_parenthesis")
        await user.sees("window 500 level -10 HU")
        await user.press("W")
        await user.click("lung", times=2)
        await user.sees("window 1500 level -600 HU")
        await user.press("j")
        await user.sees("Dice 1.000", "window 1500 level -600 HU")
        await user.press("0")
        await user.sees("window 400 level 40 HU")


async def test_a_flag_is_on_the_case_and_remembers_the_slice(run):
    async with reviewing(run) as user:
        await user.sees("axial 5")
        await user.press("comma", "f")
        await user.until(lambda: Flags(run).read() == {"bad"})
    (row,) = json.loads(command("flags", run.id, "--json"))
    assert (row["image"], row["slice"], row["path"][-7:]) == ("bad", 4, "bad.nii")


async def test_a_large_volume_is_drafted_and_then_read_and_needs_no_colour(run, monkeypatch):
    monkeypatch.setattr("segtui.tui.review.painter.DRAFT_FROM", 0)
    async with reviewing(run, capabilities=Capabilities(0, unicode=False)) as user:
        await user.sees("window 400", "mmm", "I 0 ----____------------||||-------- 7 S")
        assert user.text.isascii()


def test_exports_keep_true_proportions(run, tmp_path):
    _, insets = capture([run], (160, 45), ["2", "t"])
    sizes = np.array([inset.picture.size for inset in insets]) / [(60, 45), (60, 80), (45, 80)]  # pixels a millimetre
    assert sizes == pytest.approx(sizes.mean(), rel=0.05)
    command("export", run.id, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "2 of 2 scored cases, by Dice" in page and "Voxels on axial 5" in page


async def test_the_list_has_the_whole_name_of_the_worst_class_or_only_its_colour(tmp_path):
    recording = Recording("e5e5e5-hearts", workload="evaluate").start()
    classes = [*CLASSES[:2], Class(2, "right ventricle", (0, 60, 200))]
    with ReviewWriter(recording.folder.artifacts, classes, CT) as review:
        add(review, "patient101", *stored(tmp_path / "a.nii", patient()))
    async with reviewing(recording.end(), size=(120, 36)) as user:
        await user.sees("patient101 ■ right ventricle")
        await user.pilot.resize_terminal(100, 30)
        await user.sees("patient101 ■   ")
