"""Opens the dashboard from a command, which imports Textual only then."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from segtui.errors import InputError

if TYPE_CHECKING:
    from segtui.record.storage.folder import RunFolder


def open_dashboard(folder: RunFolder | None, launched: bool = False, page: str = "charts") -> None:
    require_terminal()
    from segtui.tui.app import run_dashboard

    run_dashboard(folder, launched=launched, page=page)


def require_terminal() -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        advice = "Over SSH use `ssh -t`. Without one, use `segtui --preset NAME`, `segtui show` or `segtui export`."
        raise InputError("The dashboard needs a terminal.", advice)
