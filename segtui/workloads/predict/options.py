from __future__ import annotations

from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from segtui.config.items import Limit, NumShards, Overwrite, Shard, check_output, check_shard
from segtui.config.models import AnyModel
from segtui.config.options import AnyPath, ExistingPath, Options
from segtui.errors import InputError, did_you_mean
from segtui.inference.weights import (
    check_model,
    description_of,
    find_weights,
    is_query_model,
    is_ultralytics,
    needs_prompts,
    takes_conf,
)

Format = Literal["png", "coco", "yolo", "labelme", "overlays", "table", "ids", "geojson"]
FORMATS = get_args(Format)


class PredictOptions(Options):
    model: AnyModel = Field(description="A run, `last`, a checkpoint folder, a hub id or a YOLO `.pt` file.")
    data: ExistingPath = Field(
        description="An image, a stack, a clip, a folder of them, or a manifest that lists them."
    )
    output: AnyPath | None = Field(
        None, description="The folder for the masks. By default the run's own, where a later run will not look."
    )
    formats: list[Format] | None = Field(
        None,
        description="Any of `png`, `ids`, `table`, `geojson`, `coco`, `yolo`, `labelme` and `overlays`. "
        "By default `png`, with `ids` and `table` for objects that `train` learnt, and for Mask2Former and its kin.",
    )
    prompts: ExistingPath | None = Field(
        None, description="For a SAM2 model: a CSV, JSON or COCO file with a box or points for each object."
    )
    conf: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Keep the objects that score at least this. By default 0.25, or 0.5 for Mask2Former and its kin.",
    )
    simplify: float | None = Field(
        None,
        ge=0,
        le=100,
        description="Polygons may move by this many pixels, to have fewer corners. 0 keeps the mask's very pixels. "
        "By default it follows each object's size.",
    )
    min_area: int = Field(
        0, ge=0, description="Leave out objects of fewer pixels or voxels, in every format but `png` and `overlays`."
    )
    allow_unlike: bool = Field(
        False, description="Also label images whose bit depth, range or colours are unlike the training images'."
    )
    limit: Limit = None
    overwrite: Overwrite = False
    shard: Shard = 0
    num_shards: NumShards = 1

    @field_validator("formats", mode="before")
    @classmethod
    def _known_formats(cls, value: Any) -> Any:
        if value is None or str(value).strip().lower() in ("none", "null"):
            return None
        typed = value if isinstance(value, list | tuple) else [value]
        names = [name.strip("[]'\"").lower() for part in typed for name in str(part).replace(",", " ").split()]
        names = ["overlays" if name == "overlay" else name for name in names if name]
        choices = f"Choose from {', '.join(FORMATS)}."
        if unknown := [name for name in names if name not in FORMATS]:
            raise ValueError(f'"{unknown[0]}" is not a format. {did_you_mean(unknown[0], FORMATS) or choices}')
        if not names:
            raise ValueError(f"it names no format. {choices}")
        return [name for name in FORMATS if name in names]

    @model_validator(mode="after")
    def _agree(self) -> Self:
        check_shard(self.shard, self.num_shards)
        return self

    def chosen_formats(self) -> list[Format]:
        """In a class map alone, objects that touch would merge again."""
        has_objects = description_of(self.model).get("task") == "objects" or is_query_model(self.model)
        return self.formats or (["png", "table", "ids"] if has_objects else ["png"])


def preflight(options: PredictOptions) -> None:
    check_output(options.output)
    if options.output and options.output.is_dir() and options.output.samefile(options.data):
        raise InputError(
            f"The output is the folder of images itself, {options.data}, where masks would be taken for images.",
            f"Give the masks a folder of their own, such as {options.data / 'predicted'}.",
        )
    weights = find_weights(options.model, None)
    is_yolo = weights is not None and is_ultralytics(weights)
    if options.prompts is None:
        check_model(options.model)
    elif is_yolo or (weights is not None and not needs_prompts(options.model)):
        raise InputError(
            f"prompts is set, but {options.model} is not a SAM2 folder or hub id.",
            'Leave prompts out, or choose a model such as "facebook/sam2.1-hiera-tiny".',
        )
    if options.conf is not None and (options.prompts or not takes_conf(options.model)):
        message = f"conf is for models that find objects, and {options.model} is not one."
        raise InputError(message, "Leave conf out.")
