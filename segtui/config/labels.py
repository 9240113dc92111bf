"""The options of every workload that reads a labelled dataset."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from segtui.config.options import ExistingPath, ExistingPaths, Located, MissingOption, Options, existing_path
from segtui.config.paths import typed_path
from segtui.config.patterns import check_pattern, has_marks

HIGHEST_ID = 32767  # class maps are int16

Mark = int | str  # a mask value, "#rrggbb", or in `ignore` a class name


def _mark(value: Any) -> Mark:
    text = str(value).strip()
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not text:
        raise ValueError(f"{value!r} is neither a mask value nor a colour such as #ff8000")
    if re.fullmatch(r"[-+]?[0-9]{1,10}(\.0*)?", text):
        return int(text.partition(".")[0])
    if text.startswith("#") and not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise ValueError(f"{text} is not a colour: write it as #rrggbb")
    return text.lower() if text.startswith("#") else text


def _marks(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return [_mark(value) for value in values]
    return values if values is None else [_mark(values)]


def _classes(given: Any) -> Any:
    if isinstance(given, list | tuple):
        names = [str(name).strip() for name in given]
        pairs = [re.fullmatch(r"(.+?)\s*[=:]\s*(#\w+|[0-9]+)", name) for name in names]
        if not any(pairs):
            return _distinct(names) or None
        if not all(pairs):
            raise ValueError("give a value to every class, as in sky=0,road=3, or to none, as in sky,road")
        _distinct([pair[1] for pair in pairs if pair])
        given = {pair[1]: pair[2] for pair in pairs if pair}
    if not isinstance(given, dict):
        return given
    table = dict(zip(_distinct([str(name).strip() for name in given]), map(_marks, given.values()), strict=True))
    owners: dict[Mark, str] = {}
    for name, marks in table.items():
        if not marks or not all(isinstance(mark, int) or mark.startswith("#") for mark in marks):
            raise ValueError(f'"{name}" needs a mask value or a colour, as in {{"road": 3}} or {{"road": "#804080"}}')
        if isinstance(marks[0], int) and not 0 <= marks[0] <= HIGHEST_ID:
            raise ValueError(f'"{name}" has the value {marks[0]}, but class ids run from 0 to {HIGHEST_ID}')
        for mark in marks:
            if owners.setdefault(mark, name) != name:
                raise ValueError(f'"{owners[mark]}" and "{name}" both have {mark}')
    return {name: marks[0] if len(marks) == 1 else marks for name, marks in table.items()} or None


def _distinct(names: list[str]) -> list[str]:
    seen = set()
    for name in names:
        if not name or name.casefold() in seen:
            raise ValueError(f'"{name}" is named twice' if name else "a class has no name")
        seen.add(name.casefold())
    return names


def _place(value: Any, info: ValidationInfo) -> Any:
    """A path or pattern within the dataset stays relative, so that it follows `data` through a sweep or a rerun.

    Any other becomes absolute. The context has the folder that each option was typed in, and none for a stored one.
    """
    if not isinstance(value, str | Path):
        return value
    text, name = str(value), info.field_name or ""
    data = (name.startswith("val_") and info.data.get("val_data")) or info.data.get("data")
    data = data.parent if data and data.is_file() else data
    base = Path.cwd() if info.context is None else info.context.get(name, data or Path.cwd())
    outside, inside = Path(typed_path(text, base)), Path(typed_path(text, data or base))
    if has_marks(text) and not (outside.exists() or inside.exists()):
        check_pattern(Path(text.replace("\\", "/")))
    elif not inside.exists():
        return existing_path(outside if outside.exists() else inside)
    elif outside.exists() and not outside.samefile(inside):
        raise ValueError(f"{text} could be {inside} or {outside}: give the whole path")
    return os.path.relpath(inside, data) if data and not text.startswith(("/", "~", "$")) else inside


def _expression(text: str) -> str:
    if text.lower() in ("", "auto", "none"):
        return text.lower() or "auto"
    try:
        return re.compile(text).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{text[:80]} is not a regular expression: {error}") from None


Classes = Annotated[list[str] | dict[str, Mark | list[Mark]] | None, BeforeValidator(_classes)]
Marks = Annotated[list[Mark], BeforeValidator(_marks)]
Place = Annotated[Path, Located("in dataset"), BeforeValidator(_place)]


class LabelOptions(Options):
    stored_defaults: ClassVar[dict[str, Any]] = {
        "group_by": "none",
        "intensity": "dataset",
        "empty_slices": "background",
    }

    data: ExistingPath | None = Field(None, description="A labelled dataset: its folder, COCO file or data.yaml.")
    more_data: ExistingPaths = Field(
        [], description="Further datasets, in any formats. Classes match by name, and an image's last label wins."
    )
    val_data: ExistingPath | None = Field(None, description="Held-out data, in any of the same forms.")
    images: Place | None = Field(None, description="The images, if they are not found: a folder, or {case}/ct.nii.gz.")
    masks: Place | None = Field(None, description="The labels, likewise: a folder, or {case}/organs/{class}.nii.gz.")
    val_images: Place | None = Field(None, description="The same as images, for held-out data.")
    val_masks: Place | None = Field(None, description="The same as masks, for held-out data.")
    group_by: Annotated[str, AfterValidator(_expression)] = Field(
        "auto", description="A regular expression that finds the patient or video in a name, or auto or none."
    )
    classes: Classes = Field(
        None, description="Names in order of mask value, or a table of name to value or #rrggbb colour."
    )
    ignore: Marks = Field([], description="Mask values, colours or class names that count in neither loss nor score.")
    bands: list[int] | None = Field(None, description="The image bands to use, counted from 1. By default all.")
    intensity: Literal["auto", "dataset", "each", "ct"] = Field(
        "auto", description="Scale values by one range for the dataset, by each case's own, or by a CT window."
    )
    skip_unlabelled: bool = Field(
        False, description="Leave out images that have no mask, which are otherwise an error."
    )
    mask_values: Literal["auto", "classes", "objects"] = Field(
        "auto", description="Whether a mask's values are classes, or number the objects of one class."
    )
    empty_slices: Literal["auto", "background", "unlabelled"] = Field(
        "auto", description="Whether the slices of a volume that nobody painted on are background, or unlabelled."
    )

    @field_validator("bands")
    @classmethod
    def _bands_count_from_one(cls, bands: list[int] | None) -> list[int] | None:
        if bands and min(bands) < 1:
            raise ValueError(f"bands are counted from 1, as in GDAL and Fiji, so there is no band {min(bands)}")
        return bands or None

    @model_validator(mode="after")
    def _folders_go_together(self) -> Self:
        for prefix in ("", "val_"):
            data, images, masks = (getattr(self, prefix + name) for name in ("data", "images", "masks"))
            if data is None and (images is None) != (masks is None):
                raise ValueError(f"{prefix}images and {prefix}masks go together: give both, or give {prefix}data")
            if data is not None and masks is not None and not data.is_dir():
                raise ValueError(f"{prefix}data is a file, which has its own labels: leave {prefix}masks out")
        return self

    @model_validator(mode="after")
    def _names_its_data(self) -> Self:
        """A workload that can do without data overrides this."""
        if self.data is None and self.images is None:
            raise MissingOption("data", "Give the folder of a labelled dataset, or set both images and masks")
        return self
