"""The dashboard as a picture, with no terminal."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from pathlib import Path

from rich.segment import Segment

from segtui.record.storage.folder import RunFolder
from segtui.report.picture import save_picture
from segtui.report.picture.insets import Inset
from segtui.tui.app import Dashboard
from segtui.tui.screens.base import FedScreen
from segtui.tui.screens.tabbed import picture_title, screen_picture
from segtui.tui.terminal.capabilities import Capabilities

SIZE = (120, 36)

Picture = tuple[list[list[Segment]], list[Inset]]


async def _capture(folders: Sequence[RunFolder], size: tuple[int, int], keys: Sequence[str]) -> Picture:
    app = Dashboard(folders, Capabilities())
    async with app.run_test(size=size) as pilot:
        screen = app.screen
        assert isinstance(screen, FedScreen)
        while screen.feed.latest is None and screen.feed.error is None:
            await asyncio.sleep(0.02)
        screen.feed.pause()
        screen.update()
        await pilot.pause()
        await app.workers.wait_for_complete()
        await pilot.press(*keys)
        await pilot.pause()
        picture = await screen_picture(app.screen)
    if screen.feed.error:
        raise screen.feed.error
    return picture


def capture(folders: Sequence[RunFolder], size: tuple[int, int] = SIZE, keys: Sequence[str] = ()) -> Picture:
    """The screen of these runs, or with none the home screen, after these keys. Always in full colour."""
    for folder in folders:
        folder.spec()  # a damaged run is a plain error
    return asyncio.run(_capture(folders, size, keys))


def save_screenshot(
    folders: Sequence[RunFolder], path: Path, size: tuple[int, int] = SIZE, review: bool = False
) -> None:
    """One run, a sweep or a comparison, as .png or .svg. `review` shows a run's Review, its second tab."""
    rows, insets = capture(folders, size, ["2"] * review)
    save_picture(rows, path, picture_title(folders), insets)
