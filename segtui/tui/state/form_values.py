"""A run being set up in the form. It is held as command-line flags, so the command shown is the one that runs."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from segtui.config.describe import as_typed, describe_options
from segtui.config.options import Options
from segtui.config.overrides import apply_flags
from segtui.config.presets import Preset, list_presets, load_preset, normal_key, user_folder
from segtui.config.resolve import SWEEP_REPEATS, OptionError, anchored, preset_of, resolve, workload_of
from segtui.config.tables import Launch, Limits, Slurm
from segtui.errors import InputError, SegtuiError
from segtui.record.secrets.marks import conceal
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import Spec
from segtui.report.destination import expand_home, open_destination
from segtui.report.presets import annotated
from segtui.tui.state.catalogue import OWN_COMMAND
from segtui.workloads.command.options import name_of

COMMAND = "options.command"

_FLAGGED = ("device", *Launch.model_fields, "limits.max_ram", "limits.max_gpu", "limits.max_time")
_SHELL = re.compile(r"[|&;<>$`*?~(){}]|^\s*\w+=")
_UNITS = {"size": {"GB": 10**9, "GiB": 2**30, "MB": 10**6, "MiB": 2**20}, "duration": {"h": 3600, "m": 60, "s": 1}}
_UNQUOTED = ("integer", "number", "true or false", "list", "table")


@dataclass(frozen=True)
class Field:
    key: str  # as in a preset, such as options.epochs
    kind: str
    help: str
    preset_text: str  # what applies if it is left alone
    choices: tuple[str, ...] = ()
    clearable: bool = False
    required: bool = False

    @property
    def name(self) -> str:
        return self.key.removeprefix("options.").removeprefix("limits.")


def _text(preset: Preset, key: str, model: type[Options], default: Any) -> str:
    value = anchored(preset, key, model) if key in preset.values else default
    return shlex.join(value) if key == COMMAND and isinstance(value, list) else as_typed(value)


def _with_unit(text: str, kind: str) -> str:
    """`2GB` for 2000000000 and `5m` for 300, where that is exact."""
    number = text.removesuffix(".0")
    whole = int(number) if number.isascii() and number.isdigit() and len(number) < 20 else 0
    exact = (f"{whole // size}{unit}" for unit, size in _UNITS.get(kind, {}).items() if whole and not whole % size)
    return next(exact, text)


def _sweep_text(preset: Preset, model: type[Options]) -> str:
    def values(key: str) -> str:
        given = anchored(preset, f"sweep.{key}", model)
        return ",".join(as_typed(value) or "none" for value in (given if isinstance(given, list) else [given]))

    return "; ".join(f"{key}={values(key)}" for key in preset.table("sweep"))


def _words(line: str) -> list[str]:
    """A typed command, handed to a shell only if it needs one."""
    with contextlib.suppress(ValueError):
        if shlex.join(words := shlex.split(line)) == line or not _SHELL.search(line):
            return words
    return ["sh", "-c", line]


class FormValues:
    def __init__(self, base: Preset, *, slurm: bool = False) -> None:
        self.base, self._name = base, ""
        self.workload = workload_of(base)
        self.fields = self._fields(base, slurm or bool(base.table("slurm")))
        self.texts = {field.key: field.preset_text for field in self.fields}

    def _fields(self, preset: Preset, slurm: bool) -> list[Field]:
        def of(model: type[Options], prefix: str) -> Iterator[Field]:
            for option in describe_options(model):
                key, clearable = prefix + option.name, type(None) in model.parts(option.name)
                choices = (
                    [True, False] if option.kind == "true or false" else option.choices * (option.kind == "choice")
                )
                texts = tuple(map(as_typed, [None] * (clearable and bool(choices)) + choices))
                text = _with_unit(_text(preset, key, model, option.default), option.kind)
                yield Field(key, option.kind, option.description, text, texts, clearable, option.required)

        model, device = self.workload.options, str(preset.values.get("device", "auto")).strip().lower()
        sweep = "One run for each combination, then a comparison. Write lr=1e-4,1e-5; workers=0,2"
        submit = Field("slurm", "true or false", "Submit it to Slurm.", "false", ("true", "false"))
        return [
            Field("device", "device", "Where it runs. A device that you name is never swapped for another.", device),
            *of(model, "options."),
            Field("sweep", "text", sweep, _sweep_text(preset, model), clearable=True),
            *(field for field in of(Launch, "") if field.key != "procs" or self.workload.shardable),
            *of(Limits, "limits."),
            *([submit, *of(Slurm, "slurm.")] if slurm else []),
        ]

    @classmethod
    def of_run(cls, folder: RunFolder) -> FormValues:
        """A run's own settings, as changes to the preset that it came from."""
        spec = folder.spec()
        if spec.only_watches:
            raise InputError(f"{folder.id} only watched a process, so it can't be run again.")
        form, slurm = cls(_origin(spec), slurm=spec.slurm is not None), spec.slurm is not None
        own = preset_of(spec)
        own = replace(own, values=conceal(dict(own.values)))
        if spec.runs_user_command and not spec.options.get("cwd") and spec.cwd != str(Path.cwd()):
            own = own.override({"options.cwd": spec.cwd})
        for field in form._fields(own, slurm):
            if field.key in form.texts and not form._means_the_same(spec, field):
                form.texts[field.key] = field.preset_text
        form.texts |= {"slurm": "true"} if slurm else {}
        form._name = "" if spec.name == form.name else spec.name
        return form

    def _means_the_same(self, spec: Spec, field: Field) -> bool:
        """Whether the preset's own words give this run's value, as `8h` gives 28800."""
        if field.key == "repeats":
            return bool(spec.sweep) and spec.repeats == SWEEP_REPEATS and not self.texts[field.key]
        if not field.key.startswith("options.") or field.key in (COMMAND, "options.cwd"):
            return False
        try:
            options = self.workload.options.model_validate({**spec.options, field.name: self.texts[field.key]})
        except ValidationError:
            return False
        return field.name in spec.sweep or options.model_dump(mode="json")[field.name] == spec.options.get(field.name)

    @property
    def name(self) -> str:
        words = _words(self.texts[COMMAND].strip()) if self.base is OWN_COMMAND else []
        return self._name or (name_of(words) if words else self.base.name)

    @property
    def _sweeps(self) -> list[str]:
        return [part.strip() for part in self.texts["sweep"].split(";") if part.strip()]

    @property
    def swept(self) -> set[str]:
        return {normal_key(part.partition("=")[0]) for part in self._sweeps}

    def changes(self) -> dict[str, str]:
        """An emptied field goes back to the preset's value, unless empty is a value that it may have."""
        changes, no_longer_swept = {}, self.base.table("sweep").keys() - self.swept
        for field in self.fields:
            text = self.texts[field.key].strip()
            text = text if text or field.clearable else field.preset_text
            if text != field.preset_text or field.name in no_longer_swept:
                changes[field.key] = text
        return changes

    def flags(self) -> dict[str, Any]:
        flags: dict[str, Any] = {"sets": [], "sweep": []}
        for key, text in self.changes().items():
            if key in _FLAGGED:
                flags[key.removeprefix("limits.")] = text
            elif key == "sweep":
                flags["sweep"] = self._sweeps
            elif key != "slurm":
                flags["sets"].append(
                    f"{key.removeprefix('options.')}={json.dumps(_words(text)) if key == COMMAND else text}"
                )
        return flags

    def preset(self) -> Preset:
        return apply_flags(self.base, self.flags())

    def spec(self, *, preflight: bool = True) -> Spec:
        return resolve(self.preset(), name=self.name, slurm=self.texts.get("slurm") == "true", preflight=preflight)

    def problems(self) -> dict[str, str]:
        """What is wrong, by the key of the field. What concerns several is under ""."""
        try:
            self.spec(preflight=False)
        except OptionError as error:
            keys = {field.key.rpartition(".")[2]: field.key for field in reversed(self.fields)}
            keys |= dict.fromkeys(self.swept, "sweep")
            return {
                keys.get(name, ""): "This is needed." if name in keys and name in error.missing else text
                for name, text in error.problems.items()
            }
        except SegtuiError as error:
            return {"sweep" if "sweep" in str(error) or "swept" in str(error) else "": str(error)}
        return {}

    def command_line(self) -> str:
        flags, own = self.flags(), self.base is OWN_COMMAND
        if self.base.path is None and not own:
            return ""
        listed = list_presets().get(self.base.name.lower()) == self.base.path
        words = ["segtui", "run"] if own else ["segtui", "--preset", self.base.name if listed else str(self.base.path)]
        sets, sweeps = flags.pop("sets"), flags.pop("sweep")
        words += [word for name, text in flags.items() for word in (f"--{name.replace('_', '-')}", text)]
        words += [word for text in sets if not (own and text.startswith("command=")) for word in ("--set", text)]
        words += [word for text in sweeps for word in ("--sweep", text)]
        words += ["--slurm"] * (self.texts.get("slurm") == "true") + ["--name", self.name] * bool(self._name)
        return shlex.join([*words, "--", *_words(self.texts[COMMAND].strip())] if own else words)

    def save(self, path: Path, *, overwrite: bool) -> None:
        """With numbers and lists as TOML's own, and not as the text that was typed."""
        preset = self.preset()
        kinds = {field.key: field.kind for field in self.fields}
        values = {}
        for key, value in preset.values.items():
            kind = kinds.get(key.replace("sweep.", "options."), "")
            if key.startswith("sweep."):
                values[key] = [_as_toml(item, kind) for item in value]
            elif value != "" or key.startswith("options."):
                values[key] = _as_toml(value, kind)
        with open_destination(path, overwrite=overwrite) as file:
            file.write(f"{annotated(replace(preset, name=path.stem, values=values))}\n".encode())


def _as_toml(value: Any, kind: str) -> Any:
    if isinstance(value, str) and kind in _UNQUOTED:
        with contextlib.suppress(ValueError, RecursionError):
            return value if "null" in value else json.loads(value)
    return value


def _origin(spec: Spec) -> Preset:
    """The preset that a run came from or, if that is gone, any of its workload."""
    if spec.workload == OWN_COMMAND.workload and not spec.preset:
        return OWN_COMMAND
    for name in filter(None, (spec.preset, *list_presets())):
        with contextlib.suppress(SegtuiError):
            if (preset := load_preset(name)).workload == spec.workload:
                return preset
    return Preset(spec.name).override({"workload": spec.workload})


def preset_path(name: str) -> Path:
    """A bare name goes among the user's presets, where it is found from any folder."""
    name = name.strip()
    if name.lower().endswith(".toml") and name.isprintable():
        return expand_home(name).absolute()
    if not re.fullmatch(r"\w[\w.-]{0,80}", name):
        raise InputError("A preset's name has letters, digits, dots and dashes.", "Or give a path that ends in .toml.")
    return user_folder() / f"{name}.toml"
