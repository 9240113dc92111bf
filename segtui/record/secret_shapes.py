"""Tells a secret from ordinary text, by its name or by its shape."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

Hide = Callable[[str, str], str]  # (name, secret) -> what stands in its place

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ALWAYS = re.compile(r".*(?:password|passwd|passphrase|secret|credentials?|apikey)|pass|pwd|auth|pat")
_SUGGESTIVE = re.compile(rf"{_ALWAYS.pattern}|.*token|key|sig|signature")
_KEYS_THAT_UNLOCK = {"api", "access", "secret", "private", "auth", "app", "account", "license", "client", "wandb"}
_TOKENS_OF_MODELS = {"pad", "bos", "eos", "cls", "class", "sep", "unk", "mask", "start", "end", "stop", "special"}
_TOKENS_OF_MODELS |= {"image", "seg", "placeholder", "initializer", "max", "min", "num", "per"}
_PLACEHOLDER = re.compile(
    r"(?i:true|false|none|null|yes|no)|\d{0,3}|\$[{(A-Z_].*|.*\{[\w.-]+\}.*|.*<secret:.*", re.DOTALL
)
_RANDOM = re.compile(
    r"(?<![a-z0-9])(?=[a-z]*+\d)(?=\d*+[a-z])[a-z0-9]{16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}", re.IGNORECASE
)

_VALUE = r"""(?:\\?"(?P<double>[^"\n]{1,4096})"|'(?P<single>[^'\n]{1,4096})'|(?P<bare>[^\s"'&;,|)}]{1,4096}))"""
_NAMED = re.compile(
    r"""(?<![\w<-])(?:(?P<flag>--[\w.-]{1,64}+) +(?!-)|"""
    r"""(?P<name>[\w.-]{1,64}+)\\?["']?\]? *(?:: str *=|=(?!=)|:(?!//)) *)"""
    rf"(?={_VALUE})"  # not consumed, as in `--set token=abc` the value is itself a pair
)
_URL_PASSWORD = re.compile(r"(?<=://)(?P<user>[^/\s:@<]{0,256}:)(?P<secret>[^/\s]{1,1024})(?=@)")
_ISSUED = re.compile(
    r"(?<![\w-])(?:hf_(?=[a-z]*+[A-Z0-9])[A-Za-z0-9]{16,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|sk-(?=[\w-]{0,20}[A-Z0-9])[\w-]{32,}|xox[abprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35})"
    r"|(?<=Bearer )[\w.~+/=-]{16,}|(?<=wandb login )\w{20,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-(?!----)[^-]*)*"
)


def is_secret(name: str, value: str) -> bool:
    """`HF_TOKEN` and `--password` are secrets by name. `MONITOR_KEY` is one only if its value looks random."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if not any(map(_SUGGESTIVE.fullmatch, words)) or _PLACEHOLDER.fullmatch(value) or os.path.exists(value):  # noqa: PTH110
        return False
    *before, last = words
    by_name = (
        _ALWAYS.fullmatch(last)
        or (last == "key" and not _KEYS_THAT_UNLOCK.isdisjoint(before))
        or (last.endswith("token") and _TOKENS_OF_MODELS.isdisjoint(before))
    )
    return bool(by_name or _RANDOM.search(value))


def has_url_password(text: str) -> bool:
    return bool(_URL_PASSWORD.search(text))


def hide_in_text(text: str, hide: Hide, *, only_quoted: bool = False) -> str:
    """In source code a value without quotes is an expression, so `only_quoted` leaves it."""
    parts, at = [], 0
    for named in _NAMED.finditer(text):
        group, name = named.lastgroup or "", named["flag"] or named["name"]
        if named.start() >= at and not (only_quoted and group == "bare") and is_secret(name, named[group]):
            parts += [text[at : named.start(group)], hide(name, named[group])]
            at = named.end(group)
    text = "".join([*parts, text[at:]])
    text = _URL_PASSWORD.sub(
        lambda url: url[0] if _PLACEHOLDER.fullmatch(url["secret"]) else url["user"] + hide("password", url["secret"]),
        text,
    )
    return _ISSUED.sub(lambda issued: hide("token", issued[0]), text)


def hide_in_arguments(words: list[str], hide: Hide) -> list[str]:
    """An argument is one value, whatever spaces or punctuation it holds."""
    hidden = []
    for before, word in zip(["", *words], words):  # noqa: B905
        name, equals, value = word.partition("=")
        if re.fullmatch(r"--?[\w.-]+", before) and not word.startswith("-") and is_secret(before, word):
            hidden.append(hide(before, word))
        elif equals and re.fullmatch(r"[\w.+-]+", name) and is_secret(name, value):
            hidden.append(f"{name}={hide(name, value)}")
        else:
            hidden.append(hide_in_text(word, hide))
    return hidden
