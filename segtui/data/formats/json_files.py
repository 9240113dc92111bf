"""JSON files of labels, whatever their encoding and the letter case of their keys."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from segtui.config.text import read_bytes
from segtui.errors import InputError

_PEEK_BYTES = 1 << 16


def load_json(path: Path, most_bytes: int, advice: str, *, keep_keys_of: str | None = None) -> Any:
    """Keys come in lower case, except those of the top-level table `keep_keys_of`, or with "" of the file itself."""
    data = read_bytes(path, most_bytes)
    try:
        if keep_keys_of is None:
            return json.loads(data, object_pairs_hook=lambda pairs: {k.strip().lower(): v for k, v in pairs})
        document = json.loads(data, object_pairs_hook=lambda pairs: _table(pairs, path, advice))
    except UnicodeDecodeError:
        raise InputError(f"{path} is neither UTF-8 nor UTF-16, as JSON must be.", "Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        message = f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
        raise InputError(message, advice) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or has a number too long, to be labels.", advice) from None
    if keep_keys_of and isinstance(document, dict):
        return {key.strip().lower(): value for key, value in document.items()}
    return document


def _table(pairs: list[tuple[str, Any]], path: Path, advice: str) -> dict[str, Any]:
    """JSON's parser would silently keep the last of two classes with one key."""
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f'{path} has the key "{key}" twice.', advice)
    return table


def mentions(path: Path, *words: str) -> bool:
    """Whether one of these lower-case words is near the file's start or end, which is enough to tell its kind."""
    try:
        with path.open("rb") as file:
            head = file.read(_PEEK_BYTES)
            file.seek(max(path.stat().st_size - _PEEK_BYTES, 0))
            text = (head + file.read()).replace(b"\0", b"").replace(b" ", b"").lower()
    except OSError:
        return False
    return any(word.encode() in text for word in words)


def field(entry: Any, key: str) -> Any:
    if not isinstance(entry, dict) or entry.get(key) is None:
        raise ValueError(f'has no "{key}"')
    return entry[key]


def identifier(value: Any) -> str:
    """7, 7.0 and " 7" are one and the same."""
    return str(value).strip().removesuffix(".0")
