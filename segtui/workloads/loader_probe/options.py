from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from segtui.config.options import Bytes, FunctionName, Options
from segtui.errors import did_you_mean
from segtui.profiling.loader_memory.verdict import TOLERANCE_BYTES

BUILT_IN = ("shared", "packed", "objects", "copied")


class LoaderProbeOptions(Options):
    dataset: FunctionName = Field(
        "shared",
        description="Your `file.py:function` that returns a map-style dataset, or a built-in one: `shared`, `packed`, "
        "`objects` or `copied`.",
    )
    loader: Literal["torch", "ring"] = Field("torch", description="torch's DataLoader, or segtui's RingLoader.")
    workers: int = Field(2, ge=0, le=256, description="Worker processes. With 0 the main process loads.")
    batch_size: int = Field(8, ge=1, description="Samples in a batch.")
    prefetch_factor: int = Field(2, ge=1, le=256, description="Batches that each worker loads ahead.")
    start_method: Literal["auto", "fork", "spawn", "forkserver"] = Field(
        "auto", description="How workers are started. `auto` is Python's default here, which your own script gets too."
    )
    epochs: int = Field(3, ge=1, le=1000, description="Timed passes over the dataset, shuffled anew each time.")
    max_batches: int | None = Field(
        None, ge=1, description="End each epoch after this many batches. Copies of data that is never read are missed."
    )
    collate: FunctionName | None = Field(
        None, description="Your `file.py:function` to use as `collate_fn`, for samples of varying shape (torch only)."
    )
    model: FunctionName | None = Field(
        None, description="Your `file.py:function` that returns a model, to count its RAM too. It is not run."
    )
    tolerance: Bytes = Field(
        TOLERANCE_BYTES, description="Private memory that a worker may hold unexplained before the check fails."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the shuffle, the workers and the built-in data.")

    @field_validator("dataset")
    @classmethod
    def _file_or_built_in(cls, name: str) -> str:
        if name.startswith("/"):
            return name
        if name.lower() not in BUILT_IN:
            raise ValueError(
                f'"{name}" is neither file.py:function nor one of {", ".join(BUILT_IN)}. '
                f"{did_you_mean(name, BUILT_IN)}".strip()
            )
        return name.lower()

    @field_validator("collate", "model")
    @classmethod
    def _file(cls, name: str | None) -> str | None:
        if name is not None and not name.startswith("/"):
            raise ValueError(f'"{name}" names no function: write it as file.py:function')
        return name

    @model_validator(mode="after")
    def _ring_has_no_collate(self) -> Self:
        if self.collate and self.loader == "ring":
            raise ValueError("collate needs loader=torch: the ring stacks samples of one shape by itself")
        return self
