from __future__ import annotations

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from segtui.config.items import check_output
from segtui.config.labels import LabelOptions
from segtui.config.models import AnyModel
from segtui.config.options import AnyPath, ModelName, Seconds
from segtui.errors import InputError
from segtui.inference.weights import check_model


class LabellingOptions(LabelOptions):
    output: AnyPath = Field(description="The folder for the labels.")
    model: AnyModel | None = Field(
        None, description="A model whose predictions to start from. By default the last that was trained here."
    )
    original_labels: bool = Field(True, description="Start from the data's own labels, where it has some.")
    task: Literal["auto", "classes", "objects"] = Field(
        "auto", description="As in `train`. auto is objects if the labels or the model tell them apart."
    )
    worker: bool = Field(True, description="Run the models. Without them there is no prediction and no SAM2.")
    encoder: ModelName = Field(
        "facebook/dinov2-small", min_length=1, description="The frozen encoder that strokes are learnt on."
    )
    sam2: AnyModel | None = Field("facebook/sam2.1-hiera-tiny", description="The model behind clicks, or none.")
    weights: Literal["pretrained", "random"] = Field("pretrained", description="Random weights need no download.")
    train_time: Seconds = Field(300, ge=1, description="The time of each training that the screen starts.")
    socket: str | None = Field(None, description="Where the screen listens. The screen sets it.")

    @model_validator(mode="after")
    def _names_its_data(self) -> Self:
        """A review brings its own images."""
        return self


def preflight(options: LabellingOptions) -> None:
    if options.socket is None:
        raise InputError("The workload label serves a screen.", "Start both with `segtui label DATA -o LABELS`.")


def check_options(options: LabellingOptions) -> None:
    check_output(options.output)
    for data in (options.data, *options.more_data):
        check_apart(options.output, data)
    if options.model:
        check_model(options.model)


def check_apart(output: Path, data: Path | None) -> None:
    """Other commands would take the masks in there for more of the data."""
    if data and data.resolve() in output.resolve().parents:
        advice = f"Give the labels a folder beside it, such as {data.with_name(f'{data.name}-labels')}."
        raise InputError(f"{output} lies within the data, which labelling leaves as it is.", advice)
