"""A preset's own regular expressions. Each named group is a metric, but for `step`, `total` and `fps`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from segtui.errors import InputError
from segtui.supervise.scrape.pairs import number

_EXAMPLE = r"Name each number with a group, as in 'cost (?P<loss>\S+)'."


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"The pattern '{pattern}' is not a regular expression: {error}.", _EXAMPLE) from error
    if not compiled.groupindex:
        raise InputError(f"The pattern '{pattern}' has no named group.", _EXAMPLE)
    return compiled


class Patterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = [_compile(pattern) for pattern in patterns]
        self.names = {name for pattern in self._compiled for name in pattern.groupindex}

    def find(self, line: str) -> dict[str, float]:
        found = {}
        for pattern in self._compiled:
            if match := pattern.search(line):
                for name, text in match.groupdict().items():
                    with contextlib.suppress(ValueError):
                        found[name] = number((text or "").strip(" ,;%"))
        return found
