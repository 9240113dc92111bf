"""Named numbers in a line of text or of JSON. Every repeat in these expressions is bounded, so time is linear."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from segtui.record.events.names import (
    AVERAGED,
    EXTREMES,
    HELD_OUT,
    STEPS,
    TRAINING,
    in_split,
    is_measured,
    is_training_loss,
    names_a_split,
    score_rank,
    split_of,
)

DEEPEST = 4
LONGEST_NAME = 64

_WHOLE = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,5}(?!\d)|\d{1,40})"
NUMBER = rf"[-+]?(?:(?:{_WHOLE}(?:\.\d{{0,40}})?|\.\d{{1,40}})(?:e[-+]?\d{{1,3}})?|nan|inf(?:inity)?)"

_FLAGS = re.IGNORECASE | re.ASCII
_PAIR = re.compile(
    r"(?<![\w/.@`])(?P<name>[a-z][\w/.@]{0,63}+)(?:\ ?\((?P<note>[a-z]{1,12})\)(?=\ ?[=:])"
    r"|(?<=loss)\ (?P<after>val|valid|validation|eval|test)\b)?"
    r"""(?:['"]?(?P<sign>(?:\ {0,2}=|\ {0,20}+[:：])\ {0,12}+)['"]?(?:tensor\(|array\(|np\.float\d\d\()?|\ {1,12}+)"""
    # What may not follow: more of a word, a version or a time of day, a decimal comma, or arithmetic in a traceback.
    rf"(?P<list>\[\ {{0,8}})?(?P<value>(?>{NUMBER}))(?:\ ?/\ ?(?P<of>(?>{_WHOLE})))?+(?![\w]|[.:,/-]\d|\ [*+/]\ )"
    r"(?:\ \((?P<split>val|valid|validation|eval|test)\))?",
    _FLAGS,
)
_WORD = re.compile(r"(?<![\w/.])[a-z]{1,16}+(?![\w/=]|\.\w)", _FLAGS)
_HUMP = re.compile(r"(?<=[A-Za-z]{2})(?=Loss|Acc|Dice)")
_STATED_SPLIT = re.compile(r"""\b(?:split|mode|phase|stage)['"]?\ ?[=:]\ ?['"]?([a-z]{1,16})""", _FLAGS)
_CHECKPOINT_FILE = re.compile(r"\.(?:ckpt|pth?|safetensors|h5|hdf5|keras)\b", _FLAGS)
_NO_DATE = r"(?![\d/]|\ \d\d:\d\d:)"
_BRACKETED = re.compile(rf"\[\ {{0,8}}({_WHOLE})\ ?/\ {{0,8}}({_WHOLE}){_NO_DATE}[\] ]", _FLAGS)
_BRACKETED_EPOCH = re.compile(r"epoch:?\ {0,2}\[", _FLAGS)
_BARE = re.compile(
    rf"\ {{0,12}}(?:epoch\ \d{{1,9}}/\d{{1,9}}[ -]{{1,3}})?(\d{{1,9}})/(\d{{1,9}}){_NO_DATE}[, ]", _FLAGS
)
_SPEED = re.compile(
    rf"(?<![\w.,])(?P<value>(?>{NUMBER}))\ ?"
    r"(?:(?P<unit>it|iters?|steps?|batch(?:es)?|im|imgs?|images?|samples?|frames?|items?)/s(?:ec(?:ond)?)?"
    r"|(?<=\.\d\d)(?P<nameless>/s)(?=\ {1,8}\()"  # timm's samples a second, before their average
    r"|s(?:ec)?/(?P<per>it|iter|step|batch)|fps(?!\ ?[=:]))\b",
    _FLAGS,
)
_CLASS_SCORES = re.compile(
    r"(?<![\w/])(?P<name>[a-z][\w/]{0,63}+)[ =:]{1,3}(?:tensor\(|array\()?\[([^][]{3,3000})\]", _FLAGS
)
_DEVICES = ("cuda", "mps", "xpu")
_COUNTERS = (*STEPS, "epoch")
_RECALLED = frozenset({"saved", "resumed", "resuming", "restored"})
_LOSS_KIND = re.compile(
    r"\b(total|running|dice|b?ce|focal|tversky|lovasz|boundary|iou|aux|main|mask|seg"
    r"|b?box|cls|class|reg|mse|kl|g|d)[ -]$",
    _FLAGS,
)


def number(text: str) -> float:
    return float(text.replace(",", ""))


def _is_a_value(match: re.Match[str], name: str) -> bool:
    if name in _COUNTERS or match["of"] or name.endswith(".py") or (name in _DEVICES and match["sign"] == ":"):
        return name in _COUNTERS
    if match["list"] and not match.string.startswith("]", match.end()):  # the first of several, such as one a class
        return False
    if match["value"].isdigit() and (not match["sign"] or (match["sign"] == ":" and name == "loss")):
        return False  # a count in a sentence, or a logger's `module:line`
    return bool(match["sign"]) or is_measured(name)


def _described(match: re.Match[str], name: str, before: list[str], split: str | None) -> str:
    """The name with those words before it that say what it is, as in `best dice` and `focal loss`."""
    last = before[-1] if before else ""
    if name == "loss" and (kind := _LOSS_KIND.search(match.string, max(match.start() - 12, 0), match.start())):
        name = f"{kind[1].lower()}_loss"
    elif name == "loss" and not split and (last in AVERAGED or last in TRAINING):
        name = f"{'train' if last in TRAINING else last}_loss"
    elif name == "rate" and last == "learning":
        return "lr"
    elif name == "score" and is_measured(last):
        name = f"{last}_score"
    extremes = [word for word in before[-2:] if word in EXTREMES and word != "checkpoint"]
    return "_".join([*(extremes or (["best"] if "best" in before[-5:] else [])), name])


def _class_scores(match: re.Match[str], lists: dict[float, list[float]]) -> str:
    """`dice=0.7` for `dice [0.9, 0.5]`, whose scores go into `lists`. A class that did not occur has NaN."""
    items = re.sub(r"np\.float\d\d\(|[),]", " ", match[2]).split()
    numeric = score_rank(name := match["name"].lower()) and all(re.fullmatch(NUMBER, item, _FLAGS) for item in items)
    if "loss" in name or not numeric or not (scores := list(filter(math.isfinite, map(float, items)))):
        return match[0]
    lists[mean := float(f"{sum(scores) / len(scores):.6g}")] = list(map(float, items)) * (len(items) > 1)
    return f"{match['name']}={mean}"


def text_pairs(text: str) -> dict[str, float]:
    """`loss=0.3`, `Loss: 0.3`, `'loss': '0.3'` and `val loss 0.3`. `step 3/10` also gives `step_total`.

    A word such as `val` holds for the pairs after it, so `val loss: 0.4 acc: 0.7` has neither `loss` nor `acc`.
    """
    if _CHECKPOINT_FILE.search(text):  # such files are named after their scores
        text = " ".join(word for word in text.split(" ") if not _CHECKPOINT_FILE.search(word))
    lists: dict[float, list[float]] = {}
    text = _CLASS_SCORES.sub(lambda match: _class_scores(match, lists), text) if "[" in text else text
    found: list[tuple[str, str, float]] = []
    counters: dict[str, float] = {}
    repeats: Counter[str] = Counter()
    stated = _STATED_SPLIT.search(text)
    split, position, recalled = split_of(stated[1]) if stated else None, 0, False
    for match in _PAIR.finditer(text):
        name = _HUMP.sub("_", match["name"]).lower()
        if not _is_a_value(match, name):
            continue
        before = [word.lower() for word in _WORD.findall(text, position, match.start())]
        before += [word.lower() for word in match.group("note", "after", "split") if word and names_a_split(word)]
        position, value = match.end(), number(match["value"])
        recalled = recalled or not _RECALLED.isdisjoint(before)
        for word in (*before, name if name != "dev" else ""):  # `dev: 0` is a device
            split = None if word in TRAINING else HELD_OUT.get(word, split)
        if name in _COUNTERS:
            counters.setdefault(name, value)
            if match["of"]:
                counters.setdefault(f"{name}_total", number(match["of"]))
        elif not names_a_split(name):
            name = _described(match, name, before, split)
            if not before and in_split(name, split) in repeats:
                split = None  # `val loss: 0.6, loss: 0.3`
            name = in_split(name, split)
            name = f"checkpoint_{name}" if recalled and is_training_loss(name) else name
            found.append((before[-1] if before else "", name, value))
            repeats[name] += 1
            found += [("", f"{name}/{n}", each) for n, each in enumerate(lists.pop(value, ())) if math.isfinite(each)]
    # In `coarse loss: 1.2 fine loss: 0.4` only the word before tells the two apart.
    return {f"{word}_{name}" if word and repeats[name] > 1 else name: value for word, name, value in found} | counters


def without_pairs(text: str) -> str:
    return _PAIR.sub(lambda match: "" if match["sign"] or is_measured(match["name"].lower()) else match[0], text)


def _fraction(found: list[tuple[str, str]]) -> tuple[float, float] | None:
    counts = [(number(done), number(total)) for done, total in found]
    return next(((done, total) for done, total in reversed(counts) if total and done <= total), None)


def bracketed_progress(text: str) -> tuple[float, float] | None:
    """The last `[ 10/100]` of a line that does not count epochs."""
    return _fraction(_BRACKETED.findall(_BRACKETED_EPOCH.sub("", text)))


def leading_progress(text: str) -> tuple[float, float] | None:
    """The `3/16` that Keras and MONAI's examples start a line with."""
    return _fraction([(match[1], match[2])] if (match := _BARE.match(text)) else [])


def stated_speed(text: str) -> tuple[float, str] | None:
    """`120 img/s`, `0.4 s/it` or `30 fps`, as a rate and its unit."""
    if not (match := _SPEED.search(text)):
        return None
    if match["per"]:  # of several times, the longest is the whole step's, and the others are of its parts
        match = max((each for each in _SPEED.finditer(text) if each["per"]), key=lambda each: number(each["value"]))
    value = number(match["value"])
    if match["per"]:  # Keras rounds to whole seconds, so its `1s/step` may be out by half
        return (1 / value, "it/s") if value >= 10 or (value and not match["value"].isdigit()) else None
    unit = (match["unit"] or ("items" if match["nameless"] else "frames")).lower()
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
