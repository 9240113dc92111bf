"""Keeps secrets out of run folders. A mark such as `<secret:HF_TOKEN>` is stored, and names the variable to read."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from segtui.record.events.names import is_measured
from segtui.record.secrets.shapes import hide_in_arguments, hide_in_text, hide_in_yaml_diff, is_secret, secrets_inside

OWN_PREFIX = "SEGTUI_SECRET_"  # of the variables that carry the secrets typed in a command
HIDDEN = "<secret>"  # in text that is only read, so that nothing needs the value back
_MARK = re.compile(r"<secret:(\w+)>")
_ORDINARY = re.compile(r"[a-z_]{1,20}|[\d.]+")
_SHORTEST = 8  # shorter values would match ordinary text


def _longest_first(marks: dict[str, str]) -> dict[str, str]:
    return {value: marks[value] for value in sorted(marks, key=len, reverse=True) if len(value) >= _SHORTEST}


def holds_secret(name: str, value: str) -> bool:
    return is_secret(name, value) or bool(secrets_inside(value))


def _marks() -> dict[str, str]:
    """Each secret value in the environment, and the mark that stands for it."""
    found = {
        value: f"<secret:{name}>"
        for name, value in os.environ.items()
        if name.startswith(OWN_PREFIX) or holds_secret(name, value)
    }
    return _longest_first(found)


def secrets() -> dict[str, str]:
    """What to replace in a job's output, which may show a value without its line break, or only a URL's password."""
    marks = _marks()
    parts = {part for value in marks for part in (value.strip(), *secrets_inside(value))}
    return _longest_first({part: HIDDEN for part in parts if not _is_ordinary(part)} | marks)


def _is_ordinary(value: str) -> bool:
    """A weak password such as `training` or `12345678` is also part of what jobs print anyway."""
    return bool(_ORDINARY.fullmatch(value)) or (len(value) <= 20 and is_measured(value))


def each_string(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested tables and lists, with every string value changed."""
    if isinstance(value, dict):
        return {key: each_string(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def conceal(value: Any) -> Any:
    """With marks for the environment's secrets."""
    marks = _marks()
    # One pass, in which marks match too, so that no secret is found inside the mark of another.
    known = re.compile("|".join([_MARK.pattern, *map(re.escape, marks)]))
    return each_string(value, lambda text: known.sub(lambda found: marks.get(found[0], found[0]), text))


def redact(text: str, *, source_code: bool = True) -> str:
    """For text that is only ever read, such as a diff or a stack: also without whatever looks like a secret."""
    text = conceal(text) if source_code else hide_in_yaml_diff(conceal(text), lambda *_: HIDDEN)
    return hide_in_text(text, lambda *_: HIDDEN, source_code=source_code)


def starred(text: str) -> str:
    """For a line of a screen, which must keep its length."""
    return hide_in_text(text, lambda _, secret: "*" * len(secret), source_code=True)


def _to_environment(name: str, secret: str) -> str:
    """Two secrets under one name, as in a sweep, get `SEGTUI_SECRET_TOKEN` and `SEGTUI_SECRET_TOKEN_2`."""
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


def needed(value: Any) -> list[str]:
    """The variables that its marks name."""
    return list(dict.fromkeys(_MARK.findall(repr(value))))


def missing(value: Any) -> list[str]:
    return [name for name in needed(value) if name not in os.environ]


def for_stored_script(code: str) -> str:
    """Shell code that does what this did before its secrets were marked, given their variables.

    A secret may hold quotes, backslashes or a `$` that its line relies on. So the text is put together, then parsed.
    """
    return "eval " + _MARK.sub(r"""'"${\1}"'""", shlex.quote(code)) if needed(code) else code


def reveal_ordinary(text: str) -> str:
    """For the parser, so that a weak password alters no name or number."""

    def change(mark: re.Match[str]) -> str:
        value = os.environ.get(mark[1], "")
        return value if _is_ordinary(value) else mark[0]

    return _MARK.sub(change, text) if "<secret:" in text else text


def reveal(value: Any) -> Any:
    """Put concealed values back, from the environment of the process that needs them."""
    return each_string(value, lambda text: _MARK.sub(lambda mark: os.environ.get(mark[1], mark[0]), text))
