from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from segtui.config.items import Limit, NumShards, Overwrite, Shard, check_output, check_shard, is_manifest
from segtui.config.options import AnyPath, ExistingPath, ModelName, Options
from segtui.errors import InputError
from segtui.inference.weights import find_weights, is_ultralytics
from segtui.models.toolchain import require_cpp_compiler
from segtui.tracking.options import CompileMode


class SegmentOptions(Options):
    data: ExistingPath = Field(description="An image, a clip, a folder of them, or a dataset root with a manifest.")
    output: AnyPath | None = Field(
        None, description="The folder for mask files. By default the run's own, where a later run will not look."
    )
    overlays: bool = Field(False, description="Also save each frame with its masks drawn on it.")
    manifest: str | None = Field(
        None, description="A list of the items, in `data` or by its path: JSON, JSON Lines or one path a line."
    )
    videos_subdir: str = Field("clips", description="Where the manifest's paths start. Without that folder, at `data`.")
    tracks_subdir: str = Field("tracks", description="Holds `<stem>.npz` for entries that have no `points_path`.")
    label_tracks: bool | None = Field(
        None, description="Add object ids and weights to the track files. By default, with a manifest and no `output`."
    )
    model: ModelName = Field(
        "facebook/sam2.1-hiera-tiny", description="A hub id, a checkpoint folder, or an ultralytics `.pt` file."
    )
    weights_dir: ExistingPath | None = Field(None, description="A folder in which to look for `model` first.")
    imgsz: int | None = Field(
        None, ge=32, le=4096, multiple_of=32, description="The side of the model's input. By default its own, or 1024."
    )
    points_per_side: int = Field(32, ge=1, le=256, description="The model is prompted with this many points squared.")
    conf: float = Field(0.88, ge=0, le=1, description="Keep masks whose predicted IoU is above this.")
    stability: float = Field(
        0.95, ge=0, le=1, description="The least ratio of a frame-sized mask's areas at logits 1 and -1."
    )
    iou: float = Field(0.7, ge=0, le=1, description="Drop a mask whose box overlaps a better one's by more than this.")
    min_area_frac: float = Field(0, ge=0, le=1, description="Drop masks smaller than this share of the frame.")
    max_masks: int | None = Field(None, ge=0, description="Keep only this many masks, the largest. 0 keeps all.")
    decoder: Literal["fast", "plain"] = Field(
        "fast", description="`plain` runs SAM2's own forward pass, which gives the same masks in more time."
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="auto is bf16 on a CUDA device that has it, else fp32."
    )
    compile: bool = Field(False, description="Use torch.compile. It takes minutes, so it pays on thousands of items.")
    compile_mode: CompileMode = Field("auto", description="auto is max-autotune on CUDA, else default.")
    compare_fp32: int = Field(
        3, ge=0, le=100, description="In 16 bits or compiled, segment this many items again in fp32 and compare."
    )
    limit: Limit = None
    overwrite: Overwrite = False
    shard: Shard = 0
    num_shards: NumShards = 1

    @model_validator(mode="after")
    def _agree(self) -> Self:
        check_shard(self.shard, self.num_shards)
        if self.label_tracks and not self.has_manifest:
            raise ValueError("label_tracks needs a manifest, such as videos2caption.json")
        return self

    @property
    def has_manifest(self) -> bool:
        return self.manifest is not None or is_manifest(self.data)

    @property
    def labels_tracks(self) -> bool:
        return self.has_manifest and self.output is None if self.label_tracks is None else self.label_tracks

    @property
    def writes_masks(self) -> bool:
        return not self.labels_tracks or self.output is not None or self.overlays

    @property
    def root(self) -> Path:
        return self.data if self.data.is_dir() else self.data.parent

    def find_manifest(self) -> Path:
        if is_manifest(self.data) or self.manifest is None:
            return self.data
        if not self.data.is_dir():
            raise InputError(f"{self.data} is a file, but a manifest is set.", "Set data to the dataset's root folder.")
        name = os.path.expanduser(self.manifest)  # noqa: PTH111 (an unknown ~user must not raise)
        # A bare name is never looked for in the current folder, which may be the root of another dataset.
        for path in (self.data / name, *([Path(name).absolute()] if "/" in name else [])):
            if path.is_file():
                return path
        raise InputError(
            f"The manifest {self.data / name} does not exist.",
            "Set manifest to a file in data or to its full path, or use the preset segment for plain files.",
        )


def preflight(options: SegmentOptions) -> None:
    if options.has_manifest:
        options.find_manifest()
    check_output(options.output)
    weights = find_weights(options.model, options.weights_dir)
    if weights and is_ultralytics(weights) and (options.compile or options.precision not in ("auto", "fp32")):
        raise InputError(
            f"{weights.name} is run by ultralytics, uncompiled and in fp32.",
            'Leave precision and compile out, or choose a model such as "facebook/sam2.1-hiera-tiny".',
        )
    if options.compile:
        require_cpp_compiler()
