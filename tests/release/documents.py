"""Comparing JSON documents with those of a release, to which later ones may only add."""

import re

import pytest

# Sentences may be reworded.
PROSE = ("message", "advice", "description", "warnings", "notes", "recommendation", "withheld", "leaves_out")
# Which of these fields there are depends on the machine, or on how soon a short job was sampled.
INCIDENTAL = re.compile(
    r"(^|\.)(cause\.last\.|hardware\.(gpus|driver)|torch\.why_not\.|nvml\.gpus\[|metrics\.(worker|torch)_)"
)
# A run names only the libraries that it happened to load.
LOADED = re.compile(r"versions\.(numpy|av|torchvision)")
KINDS = {dict: "object", list: "list", str: "text", bool: "boolean", int: "number", float: "number"}


def assert_holds(now, then, where="document"):
    """The same values, in tables that may have gained keys."""
    if isinstance(then, dict):
        assert isinstance(now, dict), where
        for key, value in then.items():
            assert key in now, f"{where} has lost {key}"
            if key in PROSE:
                assert not value or (now[key] and type(now[key]) is type(value)), f"{where}.{key}"
            else:
                assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert isinstance(now, list) and len(now) == len(then), f"{where} was {then}, and is {now}"
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{where}[{index}]")
    else:
        expected = pytest.approx(then, rel=1e-9) if isinstance(then, float) else then
        assert now == expected, f"{where} was {then!r}, and is {now!r}"


def _walk(value, path):
    yield path, KINDS.get(type(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _walk(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for item in value:
            yield from _walk(item, f"{path}[]")


def fields_of(document):
    """The kind of value at each path, such as `rows[].speed.low`. Null is of no kind."""
    fields = {}
    for path, kind in _walk(document, ""):
        if not INCIDENTAL.search(path) and not (LOADED.fullmatch(path) and "workload" in document):
            fields[path] = fields.get(path) or kind
    return dict(sorted(fields.items()))


def assert_has_fields(document, then):
    now = fields_of(document)
    lost = sorted(then.keys() - now.keys())
    assert not lost, f"these fields are gone: {lost}"
    changed = {path: (kind, now[path]) for path, kind in then.items() if kind and now[path] not in (kind, None)}
    assert not changed, f"these fields hold another kind of value: {changed}"
