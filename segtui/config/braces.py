"""Fills the `{name}` marks in a user's command, for sweeps and for the search of a batch size."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from segtui.config.presets import normal_key

_BRACES = re.compile(r"(?<!\$)\{([\w.-]+)\}")  # `${name}` is a shell's own variable
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def names_in(command: Sequence[str] | str) -> set[str]:
    """The names between its braces, spelled as preset keys are: `{Batch-Size}` names `batch_size`."""
    words = [command] if isinstance(command, str) else command
    return {normal_key(name) for word in words for name in _BRACES.findall(word)}


def fill_text(text: str, values: Mapping[str, object]) -> str:
    """Braces that name none of the values stay as they are."""
    return _BRACES.sub(lambda mark: str(values.get(normal_key(mark[1]), mark[0])), text)


def fill(command: Sequence[str] | str, values: Mapping[str, object]) -> list[str] | str:
    """A list of arguments, or a line for the shell, with the values in place. The program receives them unchanged."""
    if not isinstance(command, str):
        return [fill_text(word, values) for word in command]
    quoted = [match.span() for match in _QUOTED.finditer(command)]

    def escaped(mark: re.Match[str]) -> str:
        if (name := normal_key(mark[1])) not in values:
            return mark[0]
        text = str(values[name])
        quote = next((command[start] for start, end in quoted if start < mark.start() < end), "")
        if quote == '"':
            return re.sub(r'([\\$`"])', r"\\\1", text)
        return text.replace("'", "'\\''") if quote == "'" else shlex.quote(text)

    return _BRACES.sub(escaped, command)
