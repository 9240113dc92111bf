"""The top of the home screen: the heading, and the machine in a line or two."""

from __future__ import annotations

from functools import partial

from segtui.tui.content.banner import heading
from segtui.tui.content.usage import free_gpus, strip
from segtui.tui.state.feed import Feed
from segtui.tui.state.usage import UsageSnapshot, UsageSource
from segtui.tui.text.styled import Line, clickable
from segtui.tui.widgets.text import TextPanel

INTERVAL_S = 2.0


def _lines(snapshot: UsageSnapshot | None, width: int) -> list[Line]:
    free = free_gpus(snapshot.usage) if snapshot else []
    machine = [clickable(line, "app.top") for line in strip(snapshot.usage, width)] if snapshot else [[]]
    return [heading("", ["train and run segmentation models"], free, width), *machine]


class MachineStrip(TextPanel):
    """It has a feed of its own, so that neither a slow driver nor a long history holds up the other."""

    def __init__(self) -> None:
        super().__init__(partial(_lines, None))
        self.feed = Feed(UsageSource(processes=False).read, self, INTERVAL_S)

    def on_mount(self) -> None:
        self.feed.start(wait=False)

    def on_feed_updated(self) -> None:
        self.show(partial(_lines, self.feed.latest))
