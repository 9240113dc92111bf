"""One drawing of a progress bar, in the styles of tqdm, Lightning's rich bar and ultralytics."""

from __future__ import annotations

import re
from dataclasses import dataclass

SHORTEST_AVERAGE_S = 2.0

_SCALES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_DECIMAL = r"\d{1,20}+(?:\.\d{1,6}+)?+"
_COUNT = rf"{_DECIMAL}[kKMGT]?"
_CLOCK = r"\d{1,6}(?::\d\d){1,2}"
_UNIT = r"\ ?[^\W\d][\w ]{0,23}"
_RATE = rf"(?P<rate>\?|{_DECIMAL})(?P<scale>[kKMGT](?=it|i?B|[a-z]{{3}}|\ ))?(?:s/(?P<per>{_UNIT})|(?P<unit>{_UNIT})/s)"
_LINE = r"[━╸╺─]"

_TQDM = re.compile(rf" \[{_CLOCK}(?:<(?P<eta>{_CLOCK}|\?))?, {{1,8}}{_RATE}", re.ASCII)
_TQDM_COUNT = re.compile(rf"(?<![\d.])(?P<done>{_COUNT})(?:/(?P<total>{_COUNT}|\?)|{_UNIT})?$", re.ASCII)
_DASHED = re.compile(r"(?<=[a-z]) - (?=-?\d|nan)")  # segmentation_models_pytorch writes `dice_loss - 0.41`
_PERCENT = re.compile(r"\d{1,3}%$")
_RICH = re.compile(
    rf"{_LINE} {{1,20}}(?P<done>\d{{1,12}})/(?P<total>\d{{1,12}}|-+) {{1,20}}{_CLOCK} • (?P<eta>{_CLOCK}|[-:]{{5,8}})"
    rf" {{1,20}}{_RATE}",
    re.ASCII,
)
_ULTRALYTICS = re.compile(
    rf"{_LINE} (?:(?P<done>{_COUNT})(?P<bytes>B)?/)?(?P<total>{_COUNT})(?P<size>B)? (?:{_RATE})? "
    rf"(?P<elapsed>{_DECIMAL}s|{_CLOCK})(?:<(?:{_DECIMAL}s|{_CLOCK}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Bar:
    label: str
    done: float
    total: float | None
    rate: float | None
    unit: str
    eta_s: float | None
    postfix: str = ""
    after: str = ""  # what the job printed while the bar had the line
    wraps: bool = False  # its postfix may go on in the next lines


def _count(text: str | None) -> float | None:
    if not text or not text[0].isdigit():
        return None
    return float(text[:-1]) * _SCALES[text[-1]] if text[-1] in _SCALES else float(text)


def _seconds(text: str | None) -> float | None:
    if not text or not text[0].isdigit():
        return None
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.rstrip("s").split(":"))))


def _rate(match: re.Match[str]) -> tuple[float | None, str]:
    value = _count(match["rate"] and match["rate"] + (match["scale"] or ""))
    unit = (match["per"] or match["unit"] or "it").strip()
    return (1 / value if match["per"] else value) if value else None, unit


def _label(text: str) -> str:
    return _PERCENT.sub("", text.rstrip(" ━╸╺─")).strip(" :")


def _closing_bracket(text: str) -> int | None:
    depth = 0
    for bracket in re.finditer(r"[][]", text):
        depth += 1 if bracket[0] == "[" else -1
        if depth < 0:
            return bracket.start()
    return None


def _tqdm(line: str, match: re.Match[str]) -> Bar | None:
    head, rest = line[: match.start()], line[match.end() :]
    if not (count := _TQDM_COUNT.search(head, max(len(head) - 64, 0))):
        return None
    label = head[: count.start()].rstrip()
    if label.endswith("|"):
        label = label[:-1].rpartition("|")[0]
    end = _closing_bracket(rest)
    # A bar wider than the terminal is cut off, perhaps in the middle of its last number.
    postfix, after = (rest.rpartition(",")[0], "") if end is None else (rest[:end], rest[end + 1 :])
    postfix = _DASHED.sub("=", postfix)
    done, total = _count(count["done"]) or 0.0, _count(count["total"]) or None
    return Bar(_label(label), done, total, *_rate(match), _seconds(match["eta"]), postfix, after)


def _ultralytics(line: str, match: re.Match[str]) -> Bar:
    rate, unit = _rate(match)
    total, elapsed = _count(match["total"]) or None, _seconds(match["elapsed"]) or 0.0
    done = _count(match["done"] or match["total"]) or 0.0
    if match["size"]:
        unit = "B"
    elif not match["done"]:
        total = None
    if done != total:  # its own running figure starts from zero, and sinks each time that the label is redrawn
        rate = done / elapsed if done and elapsed >= SHORTEST_AVERAGE_S else None
    eta = max(total - done, 0) / rate if total and rate else None
    return Bar(_label(line[: match.start()]), done, total, rate, unit, eta, after=line[match.end() :])


def parse_bar(line: str) -> Bar | None:
    if " [" in line and (match := _TQDM.search(line)):
        return _tqdm(line, match)
    if line.isascii():
        return None
    if match := _RICH.search(line):
        label, done, total = _label(line[: match.start()]), float(match["done"]), _count(match["total"]) or None
        rate, unit = _rate(match)
        eta = _seconds(match["eta"]) if rate else None
        return Bar(label, done, total, rate, unit, eta, line[match.end() :], wraps=True)
    match = _ULTRALYTICS.search(line)
    return _ultralytics(line, match) if match else None
