"""Says when any run ends or stalls, whichever screen is open: a notice, the bell and a desktop notification."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from segtui.record.schema.documents import Result
from segtui.record.storage.output import clean
from segtui.report.summary import news_of
from segtui.tui.graphics.tmux import passed_through, this_pane
from segtui.tui.state.endings import EndingsSource
from segtui.tui.state.feed import Feed

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

INTERVAL_S = 2.0
NOTICE_S = 15
MOST_NOTICES = 3
VARIABLE = "SEGTUI_NOTIFY"
KINDS = ("osc9", "osc777", "osc99", "bell", "off")
BELL = "\a"
LONGEST_TEXT = 200


def kind_of(environ: Mapping[str, str] = os.environ) -> str:
    """Terminals ignore the sequences that they don't know, but some know several and would show each."""
    if (wanted := environ.get(VARIABLE, "").strip().lower()) in KINDS:
        return wanted
    term = environ.get("TERM", "")
    if "kitty" in term:
        return "osc99"
    return "osc777" if term.startswith(("foot", "rxvt")) or "VTE_VERSION" in environ else "osc9"


def notification(text: str, kind: str) -> str:
    """An escape sequence, so that it crosses SSH, or nothing for a plain bell. No `text` can end it early."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)[:LONGEST_TEXT]
    bodies = {"osc9": f"9;segtui: {text}", "osc777": f"777;notify;segtui;{text.replace(';', ',')}"}
    bodies["osc99"] = f"99;;segtui: {text}"
    return f"\x1b]{bodies[kind]}\x1b\\" if kind in bodies else ""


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


def start_announcing(app: Dashboard) -> None:
    Feed(partial(_announce, app, EndingsSource(lambda: list(app.watched))), app, INTERVAL_S).start(wait=False)


def _announce(app: Dashboard, source: EndingsSource) -> None:
    with contextlib.suppress(OSError):  # a file system that is away for the moment
        if (news := sorted(source.read(), key=lambda result: result["status"] == "ok")) and app.is_running:
            app.call_later(_show, app, news, _escapes(news))


def _escapes(news: Sequence[Result]) -> str:
    if (kind := kind_of()) == "off":
        return ""
    more = f"(and {len(news) - 1} more) " if news[1:] else ""
    return through_tmux(notification(more + clean(news_of(news[0])), kind)) + BELL


def _show(app: Dashboard, news: Sequence[Result], escapes: str) -> None:
    app.send(escapes)
    for result in news[:MOST_NOTICES]:
        well = result["status"] in ("ok", "stopped")
        app.notify(clean(news_of(result)), severity="information" if well else "error", timeout=NOTICE_S, markup=False)
