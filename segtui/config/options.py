"""The base of every workload's options, and the types of the fields that people type.

Values arrive from TOML, or as strings from `--set` and the dashboard's form. For all fields, strings are stripped, a
choice may be in any case, "" or "none" clears an optional field, and a list may be typed as `[1, 3]` or `1,3`.
"""

from __future__ import annotations

import json
import os
import re
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

from segtui.config.paths import check_spelling, typed_path
from segtui.errors import did_you_mean
from segtui.units import parse_bytes, parse_duration


class MissingOption(ValueError):
    """For a validator to raise when an option that has a default is needed after all."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(f"{name} is needed. {advice}")
        self.name = name


@dataclass(frozen=True)
class Located:
    """Marks a field that may name a file or folder, which in a preset is relative to that preset."""

    kind: Literal["path", "paths", "model", "function", "in dataset"]

    def anchor(self, value: Any, base: Path) -> Any:
        """`value` with its path made absolute. A hub id, a built-in name or a place in a dataset stays as it is."""
        if self.kind == "paths":
            return _anchor_each(value, base)
        if not isinstance(value, str | Path) or str(value).strip().lower() in ("", "none", "null"):
            return value
        text, function = str(value).strip(), ""
        if self.kind == "function":
            if not (match := re.fullmatch(r"(.+\.py)(:.*)?", text, re.I)):
                return text
            text, function = match[1], match[2] or ""
        path = typed_path(text, base)
        if self.kind == "model" and not text.startswith((".", "~", "/", "$")) and not os.path.exists(path):  # noqa: PTH110
            return text
        if self.kind == "in dataset" and not os.path.exists(path):  # noqa: PTH110
            return text
        return path + function


def _anchor_each(value: Any, base: Path) -> Any:
    """Text is a list in JSON or with commas, unless all of it is the name of something that exists."""
    one = Located("path")
    if isinstance(value, str | Path):
        text = str(value).strip()
        if text.lower() in ("", "none", "null"):
            return []
        if os.path.exists(one.anchor(text, base)):  # noqa: PTH110
            value = [text]
        elif not text.startswith("["):
            value = [each for each in text.split(",") if each.strip()]
        else:
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                return text  # the field's validator says what is wrong with it
    return [one.anchor(each, base) for each in value] if isinstance(value, list | tuple) else value


def _absolute(value: Any) -> Any:
    value = Located("path").anchor(value, Path.cwd())
    if isinstance(value, str):
        check_spelling(value)
    return value


def existing_path(value: Any) -> Any:
    value = _absolute(value)
    if isinstance(value, str) and not os.path.exists(value):  # noqa: PTH110
        path = Path(value)
        beside = os.listdir(path.parent)[:1000] if os.path.isdir(path.parent) else []  # noqa: PTH112, PTH208
        raise ValueError(f"{value} does not exist. {did_you_mean(path.name, beside)}".strip())
    return value


def _model(value: Any) -> Any:
    value = Located("model").anchor(value, Path.cwd())
    return existing_path(value) if isinstance(value, str) and value.startswith("/") else value


def _function(value: Any) -> Any:
    value = Located("function").anchor(value, Path.cwd())
    if isinstance(value, str) and value.startswith("/"):
        file, _, name = value.rpartition(":")
        if not file or not name.isidentifier():
            raise ValueError(f"{value} names no function: write it as file.py:function")
        existing_path(file)
    return value


AnyPath = Annotated[Path, Located("path"), BeforeValidator(_absolute)]
ExistingPath = Annotated[Path, Located("path"), BeforeValidator(existing_path)]
ExistingPaths = Annotated[list[ExistingPath], Located("paths")]
ModelName = Annotated[str, Located("model"), BeforeValidator(_model)]  # a hub id, a file or a folder
FunctionName = Annotated[str, Located("function"), BeforeValidator(_function)]  # file.py:function, or a built-in name
NameOrPath = ModelName  # a path if there is one such, else a built-in name such as "circles"
Bytes = Annotated[int, BeforeValidator(parse_bytes)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]


def parts(annotation: Any) -> list[Any]:
    """The alternatives of a union and the marks of `Annotated`, flattened."""
    if get_origin(annotation) in (Annotated, Union, types.UnionType):
        return [part for argument in get_args(annotation) for part in parts(argument)]
    return [annotation]


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True, protected_namespaces=()
    )
    # For a run that was stored before an option existed, the value that does what the run did.
    stored_defaults: ClassVar[dict[str, Any]] = {}

    @classmethod
    def parts(cls, name: str) -> list[Any]:
        field = cls.model_fields[name]
        return [*parts(field.annotation), *field.metadata]

    @classmethod
    def located(cls, name: str) -> Located | None:
        found = cls.parts(name) if name in cls.model_fields else []
        return next((part for part in found if isinstance(part, Located)), None)

    @classmethod
    def choices(cls, name: str) -> list[Any]:
        return [choice for part in cls.parts(name) if get_origin(part) is Literal for choice in get_args(part)]

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        kinds = [get_origin(part) or part for part in cls.parts(name)]
        if isinstance(value, bool) and bool not in kinds and (int in kinds or float in kinds):
            raise ValueError(f"{str(value).lower()} is not a number")
        is_list = list in kinds or tuple in kinds
        if not isinstance(value, str):
            return [value] if is_list and type(value) in (int, float) and type(value) not in kinds else value
        text = value.strip()
        for choice in cls.choices(name):
            if text.lower() == str(choice).lower():
                return choice
        if type(None) in kinds and text.lower() in ("", "none", "null"):
            return None
        if (is_list or dict in kinds) and text.startswith(("[", "{")):
            try:
                return json.loads(text)
            except (ValueError, RecursionError):
                if str not in kinds:
                    raise ValueError(f"{text[:80]} is not valid JSON: check its brackets and double quotes") from None
        if is_list and str not in kinds:
            return [item.strip() for item in text.split(",") if item.strip()]
        return text
