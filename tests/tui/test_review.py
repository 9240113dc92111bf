"""The Review tab, by its keys."""

import contextlib
import csv
import shutil

import numpy as np
import pytest

from segtui.review.colours import ERROR_COLOURS
from segtui.review.errors import Kind
from segtui.review.flags import Flags
from segtui.tui.screenshot import capture
from segtui.tui.terminal.capabilities import Capabilities
from tests.tui.driving import opened
from tests.tui.reviewed import reviewed_run, write_review


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("segtui.tui.state.feed.INTERVAL_S", 0.1)
    return reviewed_run(tmp_path / "photos")


@contextlib.asynccontextmanager
async def reviewing(run, size=(100, 32), **options):
    async with opened(run, size=size, **options) as user:
        await user.sees("Review")
        await user.press("2")
        await user.sees("Worst first")
        yield user


async def lists(user, *names):
    def listed():
        return tuple(name for line in user.text.splitlines() for name in ("bad", "fair", "good") if name in line[:16])

    await user.until(lambda: listed() == names)


async def test_images_are_worst_first_and_can_be_narrowed_by_class_suspicion_and_name(run):
    async with reviewing(run) as user:
        await lists(user, "bad", "fair", "good")
        await user.sees("missed 6.5%", "false 0.5%", "wrong class 2.2%", "leaf 0.59", "stem 0.67")
        await user.press("down")
        await user.sees("false <0.1%", "Suspect: a speck")
        await user.press("c")
        await user.click("stem", times=2)
        await lists(user, "bad", "good")
        await user.sees("0.667", "missed 2.2%")  # with one class, to call it another is to miss it
        await user.press("escape", "c")
        await user.sees("List the images of")
        await user.press("down", "enter")
        await lists(user, "fair", "bad")  # the likeliest wrong label first
        await user.press("escape", "slash")
        await user.sees("Find an image")
        await user.paste("OO")
        await user.press("enter")
        await lists(user, "good")


async def test_n_visits_the_errors_from_the_largest_down_to_a_single_pixel(run):
    async with reviewing(run) as user:
        await user.sees("160×120")
        for size, labels in (
            ("1,200 px missed", "leaf  predicted background"),
            ("400 px wrong", "stem  predicted leaf"),
        ):
            await user.press("n")
            await user.sees(size, labels)
        await user.press("N")
        await user.sees("1,200 px missed")
        await user.press("j", "n")
        await user.sees("1 px false", "x 150 y 7  truth background  predicted leaf  RGB 150 7 77")
        await user.press("plus", "plus", "shift+left")
        await user.sees("x 149 y 7  truth background  predicted background")
        await user.press("down")  # zoomed in, it pans
        await user.until(lambda: "x 149 y 7 " not in user.text)
        await user.sees("x 149 y", "Suspect: a speck")
        await user.press("0", "j", "n")
        await user.sees("No pixel is wrong here.")


async def test_the_pictures_flip_or_lie_side_by_side(run):
    async with reviewing(run, size=(80, 24)) as user:
        await user.sees("Photo  Truth  Prediction  Errors", "missed")
        await user.press("space")
        await user.until(lambda: "missed" not in user.text)
        await user.press("v", "m")
        await user.until(lambda: "Worst first" not in user.text and "Photo  Truth" not in user.text)
        await user.sees("Photo", "Truth", "Prediction", "Errors", "missed")


async def test_flags_are_kept_in_the_run_and_exported(run, tmp_path):
    async with reviewing(run) as user:
        await user.sees("160×120")
        await user.press("f", "j", "f", "j", "f", "f")
        await user.until(lambda: Flags(run).read() == {"bad", "fair"})
        await user.press("F")
        await user.sees("Export the flagged images")
        await user.paste("flagged.csv")
        await user.press("enter")
        await user.until((tmp_path / "flagged.csv").exists)
    rows = list(csv.DictReader((tmp_path / "flagged.csv").read_text().splitlines()))
    assert [row["path"] for row in rows] == [str(tmp_path / "photos" / name) for name in ("bad.png", "fair.png")]


async def test_a_newer_review_and_lost_files_show_while_it_is_open(run, tmp_path):
    async with reviewing(run, size=(120, 36)) as user:
        write_review(run.artifacts, tmp_path / "photos", "step 900")
        await user.sees("step 900")
        shutil.rmtree(tmp_path / "photos")
        await user.press("j")
        await user.sees("the run's JPEG copy")
        next(run.artifacts.glob("review/pack.*")).write_bytes(b"")
        await user.press("j")
        await user.sees("cut short")


async def test_without_colour_errors_are_letters(run):
    async with reviewing(run, capabilities=Capabilities(0, unicode=False)) as user:
        await user.sees("m missed", "mmmm", "www", "fff")
        assert user.text.isascii()


def test_an_export_holds_the_real_pictures_with_each_error_in_its_colour(run):
    _, insets = capture([run], (160, 45), ["2"])
    photo, _, _, errors = (np.asarray(inset.picture.resize((160, 120)), int) for inset in insets)
    assert insets[0].picture.width > 160 and np.abs(photo[90, 60] - [60, 90, 77]).max() <= 2
    for kind, place in {Kind.MISSED: (30, 50), Kind.WRONG: (50, 120), Kind.FALSE: (105, 15)}.items():
        assert np.abs(errors[place] - ERROR_COLOURS[kind]).max() < 55
    assert np.ptp(errors[60, 50]) == 0  # what is right stays grey
