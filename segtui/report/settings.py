"""The settings of users' scripts across runs: which differ, and which runs have given ones."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from segtui.errors import InputError
from segtui.record.secrets.marks import HIDDEN
from segtui.record.storage.output import clean
from segtui.record.storage.spec import COMMAND

LONGEST_CELL = 20
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    **{"<=": operator.le, ">=": operator.ge, "!=": operator.ne, "==": operator.eq},
    **{"=": operator.eq, "<": operator.lt, ">": operator.gt},
}
_CONDITION = re.compile(rf"\s*-*([^\s<>!=]+)\s*({'|'.join(_RELATIONS)})\s*(.*?)\s*", re.DOTALL)


def settings_of(workload: str, results: Mapping[str, Any]) -> Mapping[str, Any]:
    """Another workload may have a result of its own by that name."""
    return (workload == COMMAND and results.get("settings")) or {}


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value, ensure_ascii=False)


def tail_of(text: str, longest: int) -> str:
    """The end of a long text, since that is where paths differ."""
    return text if len(text) <= longest else "..." + text[3 - longest :]


def cell_of(settings: Mapping[str, Any], name: str) -> str:
    return tail_of(clean(text_of(settings[name])).replace("\n", " "), LONGEST_CELL) if name in settings else ""


def differing(each: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names with several values. Those that most runs have come first, and long texts, such as paths, last."""
    values: dict[str, list[str]] = {}
    for settings in each:
        for name, value in settings.items():
            if value != HIDDEN:
                values.setdefault(name, []).append(text_of(value))
    names = [name for name, texts in values.items() if len(set(texts)) > 1]
    return sorted(names, key=lambda name: (-len(values[name]), max(map(len, values[name])) > LONGEST_CELL))


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _same_name(name: str, typed: str) -> bool:
    """`lr` stands for `optimizer.lr` too, and `batch-size` for `batch_size`."""
    return f".{name}".lower().replace("-", "_").endswith(f".{typed}".lower().replace("-", "_"))


@dataclass(frozen=True)
class Condition:
    """Such as `lr=1e-3` or `epochs>10`. Numbers are compared as numbers, and texts whole and in any case."""

    name: str
    relation: str
    value: str

    @classmethod
    def find(cls, text: str) -> Condition | None:
        return cls(*found.groups()) if (found := _CONDITION.fullmatch(text)) else None

    @classmethod
    def parse(cls, text: str) -> Condition:
        condition = cls.find(text)
        if condition is None or (condition.relation[0] in "<>" and _number(condition.value) is None):
            raise InputError(f'"{text}" is no condition on a setting.', "Write one as lr=0.001 or 'epochs>10'.")
        return condition

    def values_in(self, settings: Mapping[str, Any]) -> list[Any]:
        if self.name in settings:
            return [settings[self.name]]
        return [value for name, value in settings.items() if _same_name(name, self.name)]

    def holds(self, settings: Mapping[str, Any]) -> bool:
        return any(self._holds_for(text_of(value)) for value in self.values_in(settings))

    def _holds_for(self, text: str) -> bool:
        if None not in (numbers := (_number(text), _number(self.value))):
            return _RELATIONS[self.relation](*numbers)
        texts = (each.lower().replace(" ", "").strip("[]") for each in (text, self.value))
        return self.relation[0] not in "<>" and _RELATIONS[self.relation](*texts)


def searchable(result: Mapping[str, Any]) -> dict[str, Any]:
    """What a condition can name: a run's options, and its script's settings."""
    return {**result.get("options", {}), **settings_of(result.get("workload", ""), result.get("results", {}))}
