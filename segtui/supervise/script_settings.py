"""The settings that a script got from argparse or Hydra, without its secrets."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any

from segtui.inject import SETTINGS_SUFFIX
from segtui.profiling.script.reports import Report
from segtui.record.secrets.marks import HIDDEN, conceal
from segtui.record.secrets.shapes import hide_in_arguments, hide_in_text, is_secret
from segtui.record.storage.files import read_json

MOST_PROCESSES, LONGEST_VALUE, SHORTEST_SECRET = 64, 400, 6
OF_ONE_RANK = ("rank", "local_rank", "global_rank", "node_rank")


def _is_secret(name: str, text: str) -> bool:
    """Settings nest, so any start of a name may tell, as in `secrets.wandb` and `db_password_prod`."""
    name = re.sub(r"(?i)(password|secret|key|token)s", r"\1", name)
    text = text.replace("{", "_")  # or it could pass for a sweep's `{name}`
    starts = [name[: word.end()] for word in re.finditer(r"[^\W_]+", name)] if len(text) >= SHORTEST_SECRET else []
    return any(is_secret(each, text) for each in (name, *starts))


def without_secrets(name: str, value: Any) -> Any:
    if isinstance(value, list):
        items = [without_secrets(name, item) for item in value]
        # Such as ["DB.PASSWORD", "x"], which detectron2 takes as overrides.
        return hide_in_arguments(items, lambda *_: HIDDEN) if all(isinstance(item, str) for item in items) else items
    if isinstance(value, str | int) and value != "" and _is_secret(name, str(value)):
        return HIDDEN
    return hide_in_text(conceal(value), lambda *_: HIDDEN)[:LONGEST_VALUE] if isinstance(value, str) else value


class ScriptSettings:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_process: dict[int, dict[str, Any]] = {}  # the one that parsed last comes last
        self._own: set[int] = set()  # those in which the user's own code parsed, and not an installed program

    def poll(self, kept: set[int | None]) -> None:
        """`kept` are the processes whose settings may be asked for."""
        for path in sorted(self._folder.glob(f"*{SETTINGS_SUFFIX}")):
            stored = read_json(path) or {}
            with contextlib.suppress(OSError, KeyError):
                path.unlink()
                values = {name: without_secrets(name, value) for name, value in stored["values"].items()}
                self._by_process[stored["pid"]] = self._by_process.pop(stored["pid"], {}) | values
                self._own |= {stored["pid"]} if stored["own"] else set()
        for pid in [pid for pid in self._by_process if pid not in kept][:-MOST_PROCESSES]:  # spawned workers parse too
            del self._by_process[pid]
            self._own.discard(pid)

    def of(self, lead: Report | None) -> dict[str, Any] | None:
        """Those of the process that trains, or that spawned it. With no such process, those of the last script."""
        if lead:
            pids = [lead.pid, *[lead.parent or 0] * lead.child]
        else:
            pids = sorted(self._by_process, key=self._own.__contains__)[::-1]
        found = next((self._by_process[pid] for pid in pids if pid in self._by_process), {})
        return {name: value for name, value in found.items() if name not in OF_ONE_RANK} or None
