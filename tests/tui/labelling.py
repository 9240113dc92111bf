"""Drives the labelling screen, with a mouse that aims at the image's pixels."""

import contextlib

from textual import events

from segtui.tui.app import Dashboard
from segtui.tui.review.viewer import INSIDE
from segtui.tui.screens.label.opening import PRESET, prepare
from segtui.tui.screens.label.screen import LabelScreen
from segtui.tui.terminal.capabilities import Capabilities
from tests.tui.driving import User


@contextlib.asynccontextmanager
async def labelling(data, output, size=(100, 32), capabilities=None, **options):
    given = {"data": str(data), "output": str(output), "worker": False} | options
    prepared = prepare(PRESET.override({f"options.{key}": value for key, value in given.items()} | {"device": "cpu"}))
    app = Dashboard([], capabilities or Capabilities(), screen=lambda: LabelScreen(*prepared))
    async with app.run_test(size=size, notifications=True) as pilot:
        user = User(app, pilot)
        await user.sees(" Both ")
        yield user


async def drag(user, *pixels, button=1):
    viewer = user.app.screen.labels.viewer
    corner = viewer.region.offset + INSIDE + viewer.placing.places[0][1:]
    cells = [corner + viewer.placing.cell_of(pixel) for pixel in pixels]
    kinds = [events.MouseDown, *[events.MouseMove] * (len(cells) - 1), events.MouseUp]
    for kind, (x, y) in zip(kinds, [*cells, cells[-1]], strict=True):
        user.app.post_message(kind(None, x, y, 0, 0, button, False, False, False))
    await user.pilot.pause()
