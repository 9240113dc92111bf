"""Named numbers in a line of text or of JSON. Every repeat in these expressions is bounded, so time is linear."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from segtui.supervise.scrape.names import HELD_OUT, STEPS, TRAINING, in_split, is_measured, names_a_split, split_of

DEEPEST = 4
LONGEST_NAME = 64

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,5}(?!\d)|\d{1,40})"
NUMBER = rf"[-+]?(?:(?:{_WHOLE}(?:\.\d{{0,40}})?|\.\d{{1,40}})(?:e[-+]?\d{{1,3}})?|nan|inf(?:inity)?)"

_FLAGS = re.IGNORECASE | re.ASCII
_PAIR = re.compile(
    r"(?<![\w/.@`])(?P<name>[a-z][\w/.@]{0,63}+)"
    r"""(?:['"]?(?P<sign>\ {0,2}[=:]\ {0,12}+)['"\[]?(?:tensor\(\[?|np\.float\d\d\()?|\ {1,12}+\[?)"""
    # What may not follow: more of a word, a version or a time of day, a decimal comma, or arithmetic in a traceback.
    rf"(?P<value>(?>{NUMBER}))(?:\ ?/\ ?(?P<of>(?>{_WHOLE})))?+(?![\w]|[.:,/-]\d|\ [*+/]\ )",
    _FLAGS,
)
_WORD = re.compile(r"(?<![\w/.])[a-z]{1,16}+(?![\w/=]|\.\w)", _FLAGS)
_BRACKETED = re.compile(rf"\[\ {{0,8}}({_WHOLE})\ ?/\ {{0,8}}({_WHOLE})[\] ]", _FLAGS)
_SPEED = re.compile(
    rf"(?<![\w.,])(?P<value>(?>{NUMBER}))\ ?"
    r"(?:(?P<unit>it|iters?|steps?|batch(?:es)?|im|imgs?|images?|samples?|frames?|items?)/s(?:ec(?:ond)?)?"
    r"|s(?:ec)?/(?P<per>it|iter|step|batch)|fps(?!\ ?[=:]))\b",
    _FLAGS,
)
_QUALIFIERS = ("best", "min", "max", "lowest", "previous", "prev")
_COUNTERS = (*STEPS, "epoch")


def number(text: str) -> float:
    return float(text.replace(",", ""))


def text_pairs(text: str) -> dict[str, float]:
    """`loss=0.3`, `Loss: 0.3`, `'loss': '0.3'` and `val loss 0.3`. `step 3/10` also gives `step_total`.

    A word such as `val` holds for the pairs after it, so `val loss: 0.4 acc: 0.7` has neither `loss` nor `acc`.
    """
    found: list[tuple[str, str, float]] = []
    counters: dict[str, float] = {}
    split, position = None, 0
    for match in _PAIR.finditer(text):
        name, value = match["name"].lower(), match["value"]
        if not match["sign"] and name not in _COUNTERS and (not is_measured(name) or value.isdigit()):
            continue
        before = [word.lower() for word in _WORD.findall(text, position, match.start())]
        position = match.end()
        for word in (*before, name):
            split = None if word in TRAINING else HELD_OUT.get(word, split)
        if names_a_split(name) or name.endswith(".py") or (match["of"] and name not in _COUNTERS):
            continue
        if name in _COUNTERS:
            counters.setdefault(name, number(value))
            if match["of"]:
                counters.setdefault(f"{name}_total", number(match["of"]))
            continue
        name = "_".join([*(word for word in before[-2:] if word in _QUALIFIERS), name])
        found.append((before[-1] if before else "", in_split(name, split), number(value)))
    # In `G loss: 1.2 D loss: 0.4` only the word before tells the two apart.
    repeats = Counter(name for _, name, _ in found)
    return {f"{word}_{name}" if word and repeats[name] > 1 else name: value for word, name, value in found} | counters


def without_pairs(text: str) -> str:
    return _PAIR.sub(lambda match: "" if match["sign"] or is_measured(match["name"].lower()) else match[0], text)


def bracketed_progress(text: str) -> tuple[float, float] | None:
    """The last `[ 10/100]` of a line."""
    found = _BRACKETED.findall(text)
    return (number(found[-1][0]), number(found[-1][1])) if found else None


def stated_speed(text: str) -> tuple[float, str] | None:
    """`120 img/s`, `0.4 s/it` or `30 fps`, as a rate and its unit."""
    if not (match := _SPEED.search(text)):
        return None
    value = number(match["value"])
    if match["per"]:
        return (1 / value, "it/s") if value else None
    unit = (match["unit"] or "frames").lower()
    return value, "it/s" if unit in ("it", "iters", "steps", "batches", *STEPS) else f"{unit}/s"


def _leaves(table: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, float]]:
    for key, value in table.items():
        name = prefix + key.lower()
        if isinstance(value, dict) and depth < DEEPEST:
            yield from _leaves(value, prefix if name in ("metrics", "logs") else f"{name}/", depth + 1)
        elif isinstance(value, float) or (isinstance(value, str) and re.fullmatch(NUMBER, value, _FLAGS)):
            yield name[:LONGEST_NAME], value if isinstance(value, float) else number(value)


def json_pairs(text: str) -> dict[str, float] | None:
    """The numbers of a JSON object, with nested names joined by a slash, or None if the text is not one."""
    try:
        table = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        return None
    if not isinstance(table, dict):
        return None
    split = split_of(" ".join(str(table.get(key, "")) for key in ("split", "mode", "phase", "stage")))
    return {in_split(name, split): value for name, value in _leaves(table) if name.isprintable() and name}
