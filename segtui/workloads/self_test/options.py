from __future__ import annotations

from typing import Literal, get_args

from pydantic import Field

from segtui.config.options import Options, Seconds
from segtui.models.toolchain import require_cpp_compiler

# Memory comes first, while this process holds nothing else, and compiling last, as it takes longest.
Part = Literal["memory", "segment", "track", "train", "predict", "ring", "hooks", "out-of-memory", "compile"]
PARTS: tuple[Part, ...] = get_args(Part)


class SelfTestOptions(Options):
    only: list[Part] | None = Field(
        None, min_length=1, description="Run only these parts. By default all but `compile`, which takes minutes."
    )
    time_limit: Seconds = Field(300, ge=1, description="Checks for which this leaves no time are skipped.")


def preflight(options: SelfTestOptions) -> None:
    if "compile" in (options.only or ()):
        require_cpp_compiler()
