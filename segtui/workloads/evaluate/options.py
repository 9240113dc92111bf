from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from segtui.config.labels import LabelOptions
from segtui.config.models import AnyModel
from segtui.config.options import ExistingPath, MissingOption

Split = Literal["auto", "val", "test", "train", "all", "unseen"]


def _pairs(given: Any) -> Any:
    """`person=pedestrian,rider=cyclist` arrives as a list."""
    if isinstance(given, list):
        if not all(str(pair).count("=") == 1 for pair in given):
            raise ValueError("write each pair as predicted=labelled, as in person=pedestrian,rider=cyclist")
        given = dict(str(pair).split("=") for pair in given)
    return {str(a).strip(): str(b).strip() for a, b in given.items()} if isinstance(given, dict) else given


class EvaluateOptions(LabelOptions):
    model: AnyModel | None = Field(None, description="A train run, a checkpoint folder, a hub id or a YOLO .pt file.")
    predictions: ExistingPath | None = Field(
        None, description="In place of a model: a folder of masks, or a COCO dataset or results file."
    )
    split: Split = Field(
        "auto",
        description="What to score. auto is val, else test, else all. unseen is what the model did not train on.",
    )
    as_trained: bool = Field(
        True, description="On the dataset that the model trained on, read the labels as its training did."
    )
    name_suffix: str = Field("", description="What the predictions' names add to those of the images, such as _pred.")
    predicted_values: Literal["auto", "classes", "objects"] = Field(
        "auto", description="Whether the values in the predictions' masks are classes, or number the objects."
    )
    palette: Literal["auto", "index", "colour"] = Field(
        "auto", description="Whether the numbers or the colours of palette predictions give their classes."
    )
    unusable: Literal["stop", "wrong", "skip"] = Field(
        "stop", description="What to do about an image whose prediction is missing, unreadable or of another size."
    )
    unmatched: Literal["stop", "wrong"] = Field(
        "stop", description="What to do about predicted values that are no class, and classes that the model lacks."
    )
    class_map: Annotated[dict[str, str] | list[str] | None, BeforeValidator(_pairs)] = Field(
        None, description="Which labelled class a predicted one means, as in person=pedestrian,rider=cyclist."
    )
    boundaries: bool = Field(True, description="Measure outlines too: boundary F-score, surface Dice and HD95.")
    boundary_tolerance: float = Field(
        2, ge=0, description="How far an outline may be off and still be right, in pixels, or in mm for volumes."
    )
    min_score: float = Field(0.25, ge=0, le=1, description="Objects that score less count only towards mask AP.")
    max_objects: int | None = Field(
        None,
        ge=1,
        description="Objects of each class and image that count for AP. By default all. COCO's papers take 100.",
    )
    listed: int = Field(20, ge=1, le=10_000, description="Images in worst and in suspects. The table has them all.")

    @model_validator(mode="after")
    def _names_what_to_score(self) -> Self:
        if self.model is None and self.predictions is None:
            raise MissingOption("model", "Run `segtui evaluate MODEL DATA`, or give masks with --set predictions=PATH")
        if self.model is not None and self.predictions is not None:
            raise ValueError("both model and predictions are set: leave one out")
        return self

    @property
    def class_pairs(self) -> dict[str, str]:
        return self.class_map if isinstance(self.class_map, dict) else {}
