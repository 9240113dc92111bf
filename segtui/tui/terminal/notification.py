"""The bell and a desktop notification, sent as escape sequences so that they cross SSH."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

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
    """The sequence, which is empty for the bell alone. No character of `text` can end it early."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)[:LONGEST_TEXT]
    bodies = {"osc9": f"9;segtui: {text}", "osc777": f"777;notify;segtui;{text.replace(';', ',')}"}
    bodies["osc99"] = f"99;;segtui: {text}"
    return f"\x1b]{bodies[kind]}\x1b\\" if kind in bodies else ""
