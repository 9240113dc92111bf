"""The dashboard as a picture, with no terminal."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rich.segment import Segment

from segtui.record.folder import RunFolder
from segtui.report.picture import save_picture
from segtui.tui.app import Dashboard
from segtui.tui.look import Look
from segtui.tui.repaint import screen_rows
from segtui.tui.screens.tabbed import TabbedScreen


async def _capture(folders: Sequence[RunFolder], size: tuple[int, int]) -> tuple[list[list[Segment]], str]:
    app = Dashboard(folders, Look())
    async with app.run_test(size=size) as pilot:
        screen = app.screen
        assert isinstance(screen, TabbedScreen)
        while screen.feed.latest is None and screen.feed.error is None:
            await asyncio.sleep(0.02)
        if screen.feed.latest is not None:
            screen.feed.close()
            screen.update()
            await pilot.pause()
            return screen_rows(screen), screen.picture_title
    raise screen.feed.error or AssertionError


def save_screenshot(folders: Sequence[RunFolder], path: Path, size: tuple[int, int] = (120, 36)) -> None:
    """One run, a sweep or a comparison, as .png or .svg."""
    for folder in folders:
        folder.spec()
    rows, title = asyncio.run(_capture(folders, size))
    save_picture(rows, path, title)
