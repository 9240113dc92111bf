"""Every screen at two sizes, against the text in snapshots/.

After a deliberate change: `SEGTUI_SNAPSHOTS=update pytest tests/tui/test_snapshots.py`, and read the diff. With
`SEGTUI_SNAPSHOT_PICTURES=FOLDER` each is also drawn there as a PNG.
"""

import os
from pathlib import Path

import pytest

from segtui.record.storage.folder import RunFolder
from segtui.report.picture import save_picture
from segtui.tui.terminal.capabilities import Capabilities
from tests.tui import recorded
from tests.tui.driving import opened

SNAPSHOTS = Path(__file__).parent / "snapshots"

pytestmark = [
    pytest.mark.usefixtures("frozen"),
    pytest.mark.parametrize("size", [(80, 24), (120, 36)], ids=["80x24", "120x36"]),
]


def near(folder):
    """So that no temporary path is on the screen."""
    return RunFolder(folder.path.relative_to(Path.cwd()))


async def matches(user, name, *keys):
    await user.press(*keys)
    path = SNAPSHOTS / f"{name}-{user.app.size.width}x{user.app.size.height}.txt"
    if os.environ.get("SEGTUI_SNAPSHOTS") == "update":
        await user.pilot.pause(1)
        path.write_text(user.text + "\n")
    await user.until(lambda: user.text + "\n" == path.read_text())
    if folder := os.environ.get("SEGTUI_SNAPSHOT_PICTURES"):
        save_picture(user.rows, Path(folder, f"{path.stem}.png"), path.stem)


async def test_a_live_run(size):
    async with opened(near(recorded.live_run()), size=size) as user:
        await matches(user, "live")
        for key, page in enumerate(("masks", "processes", "log", "options"), 2):
            await matches(user, page, str(key))
        await matches(user, "maximised", "1", "m", "l", "s", "plus", "left", "shift+left")
        await matches(user, "metric", "c")
        await matches(user, "stop", "escape", "x")


async def test_runs_that_have_ended(size):
    async with opened(near(recorded.finished_run()), size=size) as user:
        await matches(user, "results", "6")
        await matches(user, "export", "e", "down")
        await matches(user, "help", "escape", "question_mark")
    async with opened(recorded.dead_run(), size=size) as user:
        await matches(user, "dead")


async def test_ranks(size):
    async with opened(recorded.ranked_run(), size=size) as user:
        await matches(user, "merged")
        await matches(user, "ranks", "7")


async def test_a_sweep_and_a_comparison(size):
    async with opened(recorded.sweep_in_progress(), size=size) as user:
        await matches(user, "sweep")
        await matches(user, "sweep-runs", "2")
    other = recorded.finished_run("b3b3b3-baseline", speed=1.5, lr="1e-3")
    async with opened(recorded.finished_run(), other, size=size) as user:
        await matches(user, "comparison")
        await matches(user, "differences", "3")


async def test_home_and_the_form(size):
    async with opened(size=size) as user:
        await matches(user, "first-visit")
        await matches(user, "form", "enter", "right", *["down"] * 3, "left_parenthesis")
    for make in (recorded.live_run, recorded.finished_run, recorded.dead_run, recorded.ranked_run):
        make()
    async with opened(size=size) as user:
        await matches(user, "history", "down", "space")


async def test_a_terminal_without_unicode_or_colour(size):
    async with opened(recorded.live_run(), size=size, capabilities=Capabilities(0, unicode=False)) as user:
        await matches(user, "ascii")
