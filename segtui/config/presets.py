"""Finding and reading preset files, and applying the command line to them."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs

from segtui.config.paths import typed_path
from segtui.config.text import read_text
from segtui.errors import InputError, did_you_mean
from segtui.record.events.lines import FORMAT

MOST_BYTES = 1_000_000
MOST_EXTENDS = 16
MOST_DEPTH = 16
COMMAND_LINE = "command line"

TABLES = ("options", "sweep", "limits", "slurm")
SCALARS = ("description", "workload", "device", "repeats", "procs", "fail_if_slower", "on_end")

# tomllib takes time and memory by the square of a dotted key's length, so such a key is refused unparsed.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){64}""")


@dataclass(frozen=True)
class Origin:
    """Where a value was written: for messages, and as the base of relative paths."""

    label: str
    base: Path
    text: str = field(default="", repr=False)

    def of(self, key: str) -> str:
        """`file:line`, for a dotted key."""
        *table, name = (re.escape(part).replace("_", "[-_]") for part in key.split(".", 1))
        header = re.search(rf"^[ \t]*\[\s*{table[0]}\s*\]", self.text, re.I | re.M) if table else None
        pattern = re.compile(rf"^[ \t]*(?:\w+\.)?[\"']?{name}[\"']?[ \t]*=", re.I | re.M)
        found = pattern.search(self.text, header.end() if header else 0)
        return f"{self.label}:{self.text.count(chr(10), 0, found.start()) + 1}" if found else self.label


@dataclass(frozen=True)
class Preset:
    """Values as written, not yet validated, under dotted keys such as `device` and `options.epochs`."""

    name: str
    values: Mapping[str, Any] = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)
    path: Path | None = None

    @property
    def workload(self) -> str:
        return normal_key(str(self.values.get("workload", ""))).replace("_", "-")

    @property
    def description(self) -> str:
        return str(self.values.get("description", "")).strip()

    def table(self, name: str) -> dict[str, Any]:
        return {key.partition(".")[2]: value for key, value in self.values.items() if key.startswith(f"{name}.")}

    def where(self, key: str) -> str:
        return self.origins[key].of(key) if key in self.origins else self.name

    def as_written(self, key: str) -> Any:
        """The value with each of its decimal numbers as text, since `1e-4` would otherwise come back as `0.0001`."""
        origin = self.origins.get(key)
        return parse_preset(origin.text, origin, str)[key] if origin and origin.text else self.values[key]

    def override(self, values: Mapping[str, Any], origin: Origin | None = None) -> Preset:
        """With these values on top. An option set here is no longer swept."""
        origin = origin or Origin(COMMAND_LINE, Path.cwd())
        fixed = {
            f"sweep.{key.removeprefix('options.')}" for key in values if key == "device" or key.startswith("options.")
        }
        kept = {key: value for key, value in self.values.items() if key not in fixed}
        return replace(self, values={**kept, **values}, origins={**self.origins, **dict.fromkeys(values, origin)})


def normal_key(key: str) -> str:
    return re.sub(r"[-\s]+", "_", key.strip().lower())


def user_folder() -> Path:
    return platformdirs.user_config_path("segtui") / "presets"


def built_in_folder() -> Path:
    package = Path(__file__).parent.parent
    return packaged if (packaged := package / "builtin_presets").is_dir() else package.parent / "presets"


def _files() -> list[Path]:
    """Every preset file, those that win a name first."""
    found: list[Path] = []
    for folder in (Path.cwd() / "presets", user_folder(), built_in_folder()):
        found += sorted(path for path in folder.glob("*.[tT][oO][mM][lL]") if not path.name.startswith("."))
    return list(dict.fromkeys(found))


def list_presets() -> dict[str, Path]:
    return dict(sorted({path.stem.lower(): path for path in reversed(_files())}.items()))


def _find(name: str, base: Path, skip: list[Path]) -> Path:
    name = name.strip()
    if name.lower().endswith(".toml") or "/" in name:
        path = Path(typed_path(name, base))
        if not os.path.exists(path):  # noqa: PTH110
            raise InputError(f"The preset file {path} does not exist.")
        return path
    beside = [base / f"{name}.toml"] if skip and os.path.isfile(base / f"{name}.toml") else []  # noqa: PTH113
    matches = beside + [path for path in _files() if normal_key(path.stem) == normal_key(name)]
    if not matches and os.path.isfile(base / f"{name}.toml"):  # noqa: PTH113
        raise InputError(f'There is no preset "{name}".', f"For the file in this folder, write {name}.toml.")
    if not matches:
        raise InputError(
            f'There is no preset "{name}".', did_you_mean(name, list_presets()) or "`segtui presets` lists them."
        )
    # A preset may extend the built-in one whose name it has taken.
    return next((path for path in matches if path not in skip[-1:]), matches[0])


def _check_bounds(value: Any, depth: int = 0) -> None:
    if depth > MOST_DEPTH:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError("it has an integer of more than 64 bits")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_bounds(item, depth + 1)


def _parse_toml(text: str, origin: Origin, parse_float: Callable[[str], Any]) -> dict[str, Any]:
    try:
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        try:
            document = tomllib.loads(text, parse_float=parse_float)
        except tomllib.TOMLDecodeError:
            # Text copied from a web page has no-break spaces.
            document = tomllib.loads(text.replace("\xa0", " "), parse_float=parse_float)
        _check_bounds(document)
    except RecursionError:
        raise InputError(f"{origin.label} is nested too deeply: the limit is {MOST_DEPTH} levels.") from None
    except ValueError as error:
        advice = "Text needs straight quotes, and a path with backslashes single ones: data = 'my folder'."
        raise InputError(f"{origin.label} is not valid TOML: {error}.", advice) from None
    return document


def parse_preset(text: str, origin: Origin, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """A preset's text as dotted keys."""
    document = _parse_toml(text, origin, parse_float)
    stated = next((value for key, value in document.items() if normal_key(key) == "format"), FORMAT)
    version = str(stated).strip().removesuffix(".0")
    if version != str(FORMAT):
        advice = "Upgrade segtui to use it." if version.isdigit() and version != "0" else ""
        raise InputError(
            f"{origin.of('format')}: this preset is of format {version}, and this segtui reads {FORMAT}.", advice
        )
    values: dict[str, Any] = {}
    for written, value in document.items():
        key = normal_key(written)
        if key in TABLES and isinstance(value, dict):
            entries = [(f"{key}.{normal_key(name)}", item) for name, item in value.items()]
        elif key in (*SCALARS, "extends", "format") and not isinstance(value, dict | list):
            entries = [(key, value)]
        elif key in (*TABLES, *SCALARS, "extends"):
            kind = f"a table: start it with [{key}]" if key in TABLES else "a single value"
            raise InputError(f"{origin.of(key)}: {key} must be {kind}.")
        else:
            guess = did_you_mean(key, (*TABLES, *SCALARS, "extends"), likeness=0.75)
            advice = guess or "A workload's options go under [options]."
            raise InputError(f'{origin.of(key)}: "{written}" is not a preset key.', advice)
        for name, item in entries:
            if name in values:
                raise InputError(f"{origin.of(name)}: {name} is set twice, in different spellings.")
            values[name] = item
    values.pop("format", None)
    return values


def load_preset(name: str) -> Preset:
    """The preset with this name or at this path, on top of those it extends."""
    chain = [_find(name, Path.cwd(), [])]
    layers = []
    while True:
        path = chain[-1]
        text = read_text(path, MOST_BYTES)
        origin = Origin(
            str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path), path.parent, text
        )
        values = parse_preset(text, origin)
        layers.append((values, origin))
        if (parent := values.pop("extends", None)) is None:
            break
        try:
            chain.append(_find(str(parent), path.parent, chain))
        except InputError as error:
            raise InputError(f"{origin.of('extends')}: {error.message}", error.advice) from None
        if chain[-1].resolve() in [earlier.resolve() for earlier in chain[:-1]]:
            cycle = " -> ".join(link.name for link in chain)
            raise InputError(f"{origin.of('extends')}: presets extend each other in a cycle: {cycle}.")
        if len(chain) > MOST_EXTENDS:
            raise InputError(f"{chain[0]} extends more than {MOST_EXTENDS} presets, one after another.")
    preset = Preset(chain[0].stem, path=chain[0])
    for values, origin in reversed(layers):
        preset = preset.override(values, origin)
    if not preset.workload:
        for key in preset.values:
            if (late := key.partition(".")[2]) in ("extends", "workload"):
                raise InputError(f"{preset.where(key)}: {late} is inside a table.", "Move it to the top of the file.")
        raise InputError(
            f"{layers[0][1].label} names no workload.", 'Add one, such as workload = "finetune", or `extends`.'
        )
    return preset
