"""Keeps the environment's secrets out of run folders, even when a command line or a job's output repeats them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|AUTH|PAT))(_|$)", re.I)
_URL_WITH_PASSWORD = re.compile(r"\w+://[^/\s:@]*:[^/\s@]+@")
_MARK = re.compile(r"<secret:(\w+)>")
_SHORTEST = 8  # shorter values, such as "true", would match ordinary text


def secrets() -> dict[str, str]:
    """Each secret value, longest first, and the mark that stands for it."""
    found = {
        value: f"<secret:{name}>"
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST
        and (_URL_WITH_PASSWORD.search(value) or (_NAME.search(name) and not os.path.exists(value)))  # noqa: PTH110
    }
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_string(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def conceal(value: Any) -> Any:
    marks = secrets()

    def change(text: str) -> str:
        for secret, mark in marks.items():
            text = text.replace(secret, mark)
        return text

    return _each_string(value, change)


def as_shell_variables(value: Any) -> Any:
    """For a script that is kept in the run folder, and whose shell will have the environment."""
    return _each_string(value, lambda text: _MARK.sub(r"${\1}", text))


def reveal(value: Any) -> Any:
    """Put concealed values back, from the environment of the process that needs them."""
    return _each_string(value, lambda text: _MARK.sub(lambda mark: os.environ.get(mark[1], mark[0]), text))
