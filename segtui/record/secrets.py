"""Keeps secrets out of run folders. A mark such as `<secret:HF_TOKEN>` is stored, and names the variable to read."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable
from typing import Any

from segtui.record.names import is_measured
from segtui.record.secret_shapes import hide_in_arguments, hide_in_text, hide_in_yaml_diff, holds_secret, is_secret

OWN_PREFIX = "SEGTUI_SECRET_"  # of the variables that carry the secrets typed in a command
_MARK = re.compile(r"<secret:(\w+)>")
_SHELL_QUOTES = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|('[^']*')""")
_ORDINARY = re.compile(r"[a-z_]{1,20}|[\d.]+")
_SHORTEST = 8  # shorter values would match ordinary text


def secrets() -> dict[str, str]:
    """Each secret value in the environment, longest first, and the mark that stands for it."""
    found = {
        value: f"<secret:{name}>"
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST and (name.startswith(OWN_PREFIX) or holds_secret(value) or is_secret(name, value))
    }
    return dict(sorted(found.items(), key=lambda item: -len(item[0])))


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_string(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def conceal(value: Any) -> Any:
    """With marks for the environment's secrets."""
    marks = secrets()
    if not marks:
        return _each_string(value, str)
    # One pass, in which marks match too, so that no secret is found inside the mark of another.
    known = re.compile("|".join([_MARK.pattern, *map(re.escape, marks)]))
    return _each_string(value, lambda text: known.sub(lambda found: marks.get(found[0], found[0]), text))


def redact(text: str, *, source_code: bool = True) -> str:
    """For text that is only ever read, such as a diff or a stack: also without whatever looks like a secret."""
    text = conceal(text) if source_code else hide_in_yaml_diff(conceal(text), lambda *_: "<secret>")
    return hide_in_text(text, lambda *_: "<secret>", source_code=source_code)


def _to_environment(name: str, secret: str) -> str:
    stem = OWN_PREFIX + re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
    names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
    return f"<secret:{next(name for name in names if os.environ.setdefault(name, secret) == secret)}>"


def move_to_environment(value: Any, name: str = "") -> Any:
    """With marks for the secrets typed in these options. They go into our environment, for the run to inherit."""
    if isinstance(value, dict):
        return {key: move_to_environment(item, key) for key, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return hide_in_arguments(conceal(value), _to_environment)
    if isinstance(value, list):
        return [move_to_environment(item) for item in value]
    if not isinstance(value, str):
        return value
    text = conceal(value)
    return _to_environment(name, text) if is_secret(name, text) else hide_in_text(text, _to_environment)


def missing(value: Any) -> list[str]:
    """The variables that its marks name, and that are not set."""
    return [name for name in dict.fromkeys(_MARK.findall(repr(value))) if name not in os.environ]


def as_shell_variables(value: Any) -> Any:
    """For a script that is kept in the run folder, and whose shell will have the environment."""

    def change(line: str) -> str:
        # Nothing expands between single quotes, so they are closed around the variable.
        line = _SHELL_QUOTES.sub(lambda part: _MARK.sub(r"""'"${\1}"'""", part[0]) if part[1] else part[0], line)
        return _MARK.sub(r"${\1}", line)

    return _each_string(value, change)


def reveal_ordinary(text: str) -> str:
    """For the parser. A weak password such as `training` or `12345678` is also part of what jobs print anyway."""

    def change(mark: re.Match[str]) -> str:
        value = os.environ.get(mark[1], "")
        return value if _ORDINARY.fullmatch(value) or (len(value) <= 20 and is_measured(value)) else mark[0]

    return _MARK.sub(change, text) if "<secret:" in text else text


def reveal(value: Any) -> Any:
    """Put concealed values back, from the environment of the process that needs them."""
    return _each_string(value, lambda text: _MARK.sub(lambda mark: os.environ.get(mark[1], mark[0]), text))
