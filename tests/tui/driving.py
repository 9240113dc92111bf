"""Drives the dashboard as a user does: by keys, and by what the screen says."""

import asyncio
import contextlib
import time

from segtui.tui.app import Dashboard
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.terminal.textual_internals import screen_rows

PATIENCE_S = 60


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def rows(self):
        return screen_rows(self.app.screen)

    @property
    def text(self):
        return "\n".join("".join(segment.text for segment in row).rstrip() for row in self.rows)

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"still waiting, with this on the screen:\n{self.text}"
            await asyncio.sleep(0.03)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def paste(self, text):
        """In place of what the focused field holds."""
        self.app.focused.value = text
        self.app.focused.action_end()
        await self.pilot.pause()

    async def click(self, text, times=1):
        await self.sees(text)
        y, line = next((y, line) for y, line in enumerate(self.text.splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text), y), times=times)


@contextlib.asynccontextmanager
async def opened(*folders, size=(120, 36), capabilities=None, **options):
    app = Dashboard(folders, capabilities or Capabilities(), **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        user = User(app, pilot)
        await user.until(lambda: app.screen.feed.latest is not None)
        await pilot.pause()
        yield user
