"""Tells a secret from ordinary text, by its name or by its shape."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

Hide = Callable[[str, str], str]  # (name, secret) -> what stands in its place

# By name. A name is split into words, so `--hf-token`, `HF_TOKEN` and `hfToken` are alike, and the last word decides.
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ALWAYS = re.compile(r".*(?:password|passwd|passphrase|secret|credentials?|(?:api|access|secret|private)key)")
_USUALLY = re.compile(r".*token|pass|pwd?|auth|pat")
_SUGGESTIVE = re.compile(rf"{_ALWAYS.pattern}|{_USUALLY.pattern}|key|sig|signature")
_KEYS_THAT_UNLOCK = {"api", "access", "secret", "private", "auth", "app", "account", "license", "client", "encryption"}
_KEYS_THAT_UNLOCK |= {"wandb", "hf", "comet", "neptune", "roboflow", "kaggle", "openai"}
# After one of these, a token, a key or a pass is a thing of the model or its data.
_HARMLESS = {"pad", "bos", "eos", "cls", "class", "sep", "unk", "mask", "start", "end", "stop", "special", "prompt"}
_HARMLESS |= {"image", "seg", "placeholder", "initializer", "max", "min", "num", "per", "n", "seq", "label", "metric"}
_HARMLESS |= {"monitor", "cache", "ckpt", "checkpoint", "sort", "public", "file", "no"}
_HARMLESS |= {"first", "second", "two", "multi", "forward", "backward"}
# Values that are never secrets: a switch, a small number, a sweep's {name}, or a secret that is hidden already.
_PLACEHOLDER = re.compile(
    r"(?i:true|false|none|null|yes|no)|\d{0,3}(?:\.\d+)?|.*\{[\w.-]+\}.*|.*<secret[:>].*"
    r"|(?:\$[{(]|`).*|\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|\d)(?:\W.*)?",  # for the shell to fill in
    re.DOTALL,
)
# Sixteen letters and digits mixed, or a UUID.
_RANDOM = re.compile(
    r"(?<![a-z0-9])(?=[a-z]*+\d)(?=\d*+[a-z])[a-z0-9]{16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}", re.IGNORECASE
)

# Pairs in running text: `--name value`, `name=value`, `"name": "value"` and the like.
# Repeats have bounds, so that the time grows only in step with the length of a line.
_QUOTED = r"""[bfru]?(?:(?:\\?"){1,3}(?P<double>[^"\n]{1,4096}?)\\?"|'{1,3}(?P<single>[^'\n]{1,4096})')"""
_VALUE = re.compile(rf"""{_QUOTED}|(?P<bare>(?:\\[;&|]|\{{[\w.-]{{1,64}}\}}|[^\s"'&;,|)}}]){{1,4096}})""")
_NAMED = re.compile(
    r"(?<![\w<-])(?:(?P<flag>--[\w.-]{1,64}+) +(?!-)|ENV (?P<docker>\w{1,64}+) +"
    # As in os.getenv("HF_TOKEN", "x"), add_argument("--token", default="x") and ["--token", "x"].
    r"""|["'](?P<argument>--[\w.-]{1,64}+|[A-Z]++_[A-Z0-9_]{1,64}+)["'],\s*(?:type=str,\s*)?(?:default=)?"""
    r"""(?=["'](?!-|[A-Z]+_[A-Z_]+["']))"""
    r"""|(?P<name>[\w.-]{1,64}+)\\?["']?\]? *(?:: [\w|\[\] ]{0,9}str[\w|\] ]{0,9}=|=(?!=)|:(?!//)-?)[ \t]*)"""
)
_EXPRESSION = re.compile(r"[A-Za-z_]+\d?|.*[.(\[{].*")
_YAML_LINE = re.compile(r"^[-+ ][ \t]*(?P<name>[\w.-]{1,64}+): +(?P<secret>[^\s\"'#](?:(?! #).){0,4096})", re.MULTILINE)

# Secrets that are known by where they stand.
_PLACED = tuple(
    re.compile(pattern)
    for pattern in (
        r"://[^/\s\0:<]{0,256}:(?P<secret>[^/\s\0]{1,1024})@",  # https://me:secret@host
        r"://[\w.-]{1,256}:(?!\d+/)(?P<secret>[\w+=-]{0,256}/[\w/+=-]{0,256})@",  # s3://id:sec/ret@bucket
        r"://(?P<secret>[\w-]{20,256})@",  # https://secret@host
        r"://[^\s\0]{1,2048}?[?&](?:key|sig)=(?=[a-z_]*+[A-Z\d%])(?P<secret>[\w%+=-]{8,1024})",  # a signed link
        r"""\bcurl[ \0][^\n;|]{0,1024}?(?:-u|--user)[ \0]["']?[\w.@-]{1,256}:(?P<secret>[^\s\0"']{1,1024})""",
        r"""\bsshpass[ \0]-p[ \0]?["']?(?P<secret>[^\s\0"']{1,1024})""",
        r"\bwandb[ \0]login(?:[ \0]--[\w=:/.-]{1,256}){0,4}[ \0](?P<secret>\w[\w-]{19,256})",
        r"""\bauth=\w{0,20}\([^,()\n]{1,256}, *["'](?P<secret>[^"'\n]{1,1024})["']\)""",  # auth=("me", "secret")
        r"""(?i:authorization)["']?: *["']?(?i:basic|token|bearer) (?P<secret>[\w.~+/=-]{8,4096})""",
    )
)
# Secrets that are known by how they begin.
_ISSUED = re.compile(
    r"(?<![\w-])(?:hf_(?=[a-z]*+[A-Z0-9])[A-Za-z0-9]{16,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|sk-(?=[\w-]{0,20}[A-Z0-9])[\w-]{32,}|xox[abprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35})"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?:(?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/)|(?<=api\.telegram\.org/bot))[\w/:-]{16,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-(?!----)[^-]*)*"
)


def _suggestive_words(name: str) -> list[str]:
    """The words of a name, or none if nothing in it hints at a secret."""
    words = [word.lower() for word in _WORDS.findall(name)]
    return words if any(map(_SUGGESTIVE.fullmatch, words)) else []


def is_secret(name: str, value: str) -> bool:
    """`HF_TOKEN` and `--password` are secrets by name. `SERVICE_KEY` is one only if its value looks random."""
    if not (words := _suggestive_words(name)) or _PLACEHOLDER.fullmatch(value):
        return False
    if name in ("PWD", "SSH_AUTH_SOCK") or os.path.exists(value):  # noqa: PTH110
        return False
    *before, last = words
    if _ALWAYS.fullmatch(last) or (last == "key" and not _KEYS_THAT_UNLOCK.isdisjoint(before)):
        return True
    harmless = not _HARMLESS.isdisjoint(before[-1:]) and _KEYS_THAT_UNLOCK.isdisjoint(before)
    return not harmless and bool(_USUALLY.fullmatch(last) or _RANDOM.search(value))


def secrets_inside(text: str) -> list[str]:
    """Whatever the text is called: the password of a URL, the path of a webhook, or a token with a known prefix."""
    found: list[str] = []

    def note(name: str, secret: str) -> str:
        found.append(secret)
        return "<secret>"

    _hide_by_shape(text, note)
    return found


def _replace(found: re.Match[str], mark: str) -> str:
    return found.string[found.start() : found.start("secret")] + mark + found.string[found.end("secret") : found.end()]


def _hide_placed(text: str, hide: Hide) -> str:
    def change(found: re.Match[str]) -> str:
        secret = found["secret"]
        return found[0] if _PLACEHOLDER.fullmatch(secret) else _replace(found, hide("password", secret))

    for pattern in _PLACED:
        text = pattern.sub(change, text)
    return text


def _hide_by_shape(text: str, hide: Hide) -> str:
    return _ISSUED.sub(lambda issued: hide("token", issued[0]), _hide_placed(text, hide))


def hide_in_text(text: str, hide: Hide, *, source_code: bool = False) -> str:
    """In source code a value without quotes is left if it reads as an expression, as in `token=args.token`."""
    parts, at = [], 0
    for named in _NAMED.finditer(text):  # it leaves the value unread, which in `--set token=abc` is itself a pair
        name = named["flag"] or named["docker"] or named["argument"] or named["name"]
        if named.start() < at or not _suggestive_words(name) or not (found := _VALUE.match(text, named.end())):
            continue
        value = found[group := found.lastgroup or ""]
        code = source_code and group == "bare" and _EXPRESSION.fullmatch(value)
        if not (code and not (named["flag"] and len(value) >= 8)) and is_secret(name, value):
            parts += [text[at : found.start(group)], hide(name, value)]
            at = found.end(group)
    return _hide_by_shape("".join([*parts, text[at:]]), hide)


def hide_in_yaml_diff(text: str, hide: Hide) -> str:
    """There a value needs no quotes to hold spaces and punctuation."""

    def change(line: re.Match[str]) -> str:
        name, value = line["name"], line["secret"]
        return _replace(line, hide(name, value)) if is_secret(name, value) else line[0]

    return _YAML_LINE.sub(change, text)


def _is_shell_line(before: str, name: str, value: str) -> bool:
    """`sh -c 'HF_TOKEN=x python train.py'` starts as one assignment would."""
    return name.isupper() and bool(re.search(r"[\s;]", value)) and before not in ("env", "-e", "--env")


def hide_in_arguments(words: list[str], hide: Hide) -> list[str]:
    """An argument is one value, whatever spaces or punctuation it holds."""
    hidden = []
    for before, word in zip(["", *words], words):  # noqa: B905
        name, equals, value = word.partition("=")
        named = re.fullmatch(r"--?[\w.-]+|\w+(?:\.\w+)*\.(?!py$|sh$)\w+", before)  # the latter as yacs takes them
        assigned = equals and re.fullmatch(r"[\w.+-]+", name) and not _is_shell_line(before, name, value)
        if named and not word.startswith("-") and is_secret(before, word):
            hidden.append(hide(before, word))
        elif assigned and is_secret(name, value):
            hidden.append(f"{name}={hide(name, value)}")
        else:
            hidden.append(hide_in_text(word, hide))
    # Some are known only by their program, such as `curl -u`. No argument of a command can hold a NUL.
    together = _hide_placed("\0".join(hidden), hide).split("\0")
    return together if len(together) == len(hidden) else hidden
