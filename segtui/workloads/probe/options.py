from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from segtui.config.braces import names_in
from segtui.config.command_line import CommandLine, require_program
from segtui.config.options import MissingOption, Seconds
from segtui.profiling.guard.guard import GuardKind, choose_guard
from segtui.units import parse_fraction

MOST = 10**12


class ProbeOptions(CommandLine):
    steps: int | None = Field(
        None,
        ge=2,
        le=10_000,
        description="End the script after this many steps, warm-up included. By default 30, or more with many workers.",
    )
    time_limit_s: Seconds = Field(60, gt=0, description="End it this long after its first step, if it has taken four.")
    start_limit_s: Seconds = Field(900, gt=0, description="Give up if it takes no step for this long.")
    guard: Literal["auto", "overlay", "read-only", "off"] = Field(
        "auto", description="How the kernel keeps the script off your files. auto is overlay, or else read-only."
    )

    trace: bool = Field(
        True, description="If it is compute-bound, list its costliest layers and operators, from three further steps."
    )

    epochs: int | None = Field(
        None, ge=1, le=MOST, description="Epochs of the whole run. By default they are read from the script's loop."
    )
    total_steps: int | None = Field(None, ge=1, le=MOST, description="Steps of the whole run, in place of epochs.")
    budget: Seconds | None = Field(None, gt=0, description="Fail if the whole run takes longer than this, such as 8h.")

    batch_size: int | None = Field(
        None, ge=1, le=MOST, description="What fills `{batch_size}` for the forecast. By default the largest that fits."
    )
    find_batch_size: bool | None = Field(
        None, description="Search for the largest `{batch_size}` that fits. By default, unless batch_size is given."
    )
    max_batch_size: int = Field(4096, ge=1, le=MOST, description="The search tries nothing larger.")
    margin: Annotated[float, BeforeValidator(parse_fraction)] = Field(
        0.1, ge=0, le=0.9, description="The share of each memory limit that the search leaves free, such as 10%."
    )
    search_time_limit_s: Seconds = Field(900, gt=0, description="The search settles for its best size after this long.")

    tune: bool = Field(False, description="Try other settings of its DataLoader, and report the speed of each.")
    tune_workers: list[Annotated[int, Field(ge=0, le=256)]] = Field(
        [], description="The worker counts to try. By default 0, 2, 4, 8 and so on, up to twice the cores."
    )
    tune_repeats: int = Field(3, ge=1, le=20, description="Fresh processes for each setting. An interval needs two.")

    @property
    def sized(self) -> bool:
        return "batch_size" in names_in(self.command)

    @property
    def searches(self) -> bool:
        return self.sized and (self.batch_size is None if self.find_batch_size is None else self.find_batch_size)

    def find_guard(self) -> GuardKind:
        return choose_guard(self.guard, self.cwd or Path.cwd())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.sized and (self.find_batch_size or self.batch_size):
            raise ValueError(
                "The command has no {batch_size} to fill. Put it where the script takes its batch size, as in "
                "`python train.py --batch-size {batch_size}`."
            )
        if self.sized and not self.searches and self.batch_size is None:
            raise MissingOption("batch_size", "With find_batch_size=false nothing else fills {batch_size}.")
        if self.epochs and self.total_steps:
            raise ValueError("epochs and total_steps both give the length of the run. Leave one out.")
        return self


def preflight(options: ProbeOptions) -> None:
    require_program(options)
    options.find_guard()
