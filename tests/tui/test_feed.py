"""The threads that read for a screen."""

import threading

import pytest

from segtui.errors import InputError
from segtui.tui.state.snapshot import RunSource
from tests.tui import recorded
from tests.tui.driving import opened

pytestmark = pytest.mark.usefixtures("frozen")


async def test_a_failed_read_is_reported_and_the_screen_keeps_what_it_has(monkeypatch):
    def fail(source):
        raise InputError("The disk is away.")

    async with opened(recorded.finished_run()) as user:
        monkeypatch.setattr(RunSource, "_read", fail)
        await user.sees("That did not work", "The disk is away.", "▸ Charts")


async def test_reading_ends_when_its_screen_is_left():
    before = set(threading.enumerate())
    async with opened(recorded.finished_run()) as user:
        (reader,) = (thread for thread in set(threading.enumerate()) - before if thread.name == "segtui-feed")
        await user.press("escape")
        await user.until(lambda: not reader.is_alive())
