"""Says when any run ends or stalls, whichever screen is open: a notice, the bell and a desktop notification."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence

from segtui.record.schema.documents import Result
from segtui.record.storage.output import clean
from segtui.report.summary import news_of
from segtui.tui.graphics.tmux import passed_through, this_pane
from segtui.tui.host import Host
from segtui.tui.state.endings import EndingsSource
from segtui.tui.terminal.notification import BELL, kind_of, notification

INTERVAL_S = 2.0
NOTICE_S = 15
MOST_NOTICES = 3


def through_tmux(sequence: str) -> str:
    """What to send to our own terminal so that `sequence` reaches the user's.

    tmux passes a sequence through only with `allow-passthrough`, and only from a pane in view. From any other pane it
    is written straight to the terminal that tmux is attached to.
    """
    if not sequence or (pane := this_pane()) is None:
        return sequence
    if pane.visible and pane.passthrough:
        return passed_through(sequence)
    pane.write_past_tmux(sequence)
    return ""


class Announcer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._source = EndingsSource(lambda: list(host.watched))
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="segtui-announcer", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(OSError):  # a file system that is away for the moment
                if (news := self._source.read()) and not self._closed.is_set():
                    self._host.call_later(self._show, news, self._escapes(news))
            self._closed.wait(INTERVAL_S)

    @staticmethod
    def _escapes(news: Sequence[Result]) -> str:
        if (kind := kind_of()) == "off":
            return ""
        worst = min(news, key=lambda result: result["status"] == "ok")
        more = f"(and {len(news) - 1} more) " if news[1:] else ""
        return through_tmux(notification(more + clean(news_of(worst)), kind)) + BELL

    def _show(self, news: Sequence[Result], escapes: str) -> None:
        self._host.send(escapes)
        for result in sorted(news, key=lambda result: result["status"] == "ok")[:MOST_NOTICES]:
            well = result["status"] in ("ok", "stopped")
            text = clean(news_of(result))
            self._host.notify(text, severity="information" if well else "error", timeout=NOTICE_S, markup=False)
