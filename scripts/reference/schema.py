"""Tables of JSON fields and causes of death. The code gives names and types, and meanings.toml says what they mean."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from scripts.reference.markdown import code, table
from segtui.errors import CauseKind
from segtui.record.schema import documents, profile

MEANINGS = tomllib.loads(Path(__file__).with_name("meanings.toml").read_text("utf-8"))
PLAIN = {str: "text", int: "integer", float: "number", bool: "boolean", NoneType: "null", Any: "anything"}


def _meanings(name: str, members: Collection[str]) -> dict[str, str]:
    if unpaired := set(members) ^ MEANINGS[name].keys():
        raise ValueError(f"[{name}] in meanings.toml and the code differ in: {', '.join(sorted(unpaired))}")
    return MEANINGS[name]


def _holds(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        return "object" if kind.__name__ in MEANINGS else f"{{{code(get_type_hints(kind))}}}"
    if origin is Literal:
        return code(parts)
    if origin in (Union, UnionType):
        return " or ".join(map(_holds, parts))
    if origin is list:
        return f"[{_holds(parts[0])}]"
    if origin is dict:
        return f"by name: {_holds(parts[1])}" if is_typeddict(parts[1]) else "object"
    return PLAIN[kind]


def fields(name: str) -> str:
    hints = get_type_hints((vars(documents) | vars(profile))[name])
    meanings = _meanings(name, hints)
    rows = [(f"`{key}`", _holds(hints[key]), meaning) for key, meaning in meanings.items() if meaning]
    plain = [key for key in hints if not meanings[key]]
    return table(["field", "holds", "meaning"], rows) + (f"\n\nIt also has {code(plain)}." if plain else "")


def causes() -> str:
    rows = [(f"`{kind}`", text) for kind, text in _meanings("CauseKind", get_args(CauseKind)).items()]
    return table(["kind", "what happened"], rows)
