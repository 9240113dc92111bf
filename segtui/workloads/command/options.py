from __future__ import annotations

import re
from collections.abc import Sequence

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from segtui.config.command_line import CommandLine
from segtui.config.options import AnyPath


class CommandOptions(CommandLine):
    patterns: list[str] = Field(
        [],
        description="Regular expressions for its output. Each named group is a metric; `step`, `total` and `fps` "
        "fill the progress bar and the speed chart.",
    )
    parse_output: bool = Field(True, description="Read loss, speed and progress from what it prints.")
    metric: str | None = Field(
        None, description="The metric that says how good the model is. By default, its validation IoU, Dice or mAP."
    )
    hooks: bool = Field(True, description="Profile it from inside, once it imports torch.")
    masks: bool = Field(True, description="Keep sample images with their predicted and true masks in the run.")
    tensorboard: AnyPath | None = Field(
        None, description="Follow the scalars and images in this folder instead of its output."
    )

    @field_validator("patterns", mode="wrap")
    @classmethod
    def _compiles(cls, value: object, validate: ValidatorFunctionWrapHandler) -> list[str]:
        # One expression may hold commas and brackets, so it is not split as other lists are.
        whole = isinstance(value, str) and not re.match(r'\s*(\[\s*["\]]|$)', value)
        patterns = validate([value] if whole else value)
        for pattern in patterns:
            try:
                named = re.compile(pattern).groupindex
            except (re.error, RecursionError, OverflowError) as error:
                raise ValueError(f"{pattern} is not a regular expression: {error}") from None
            if not named:
                raise ValueError(f"{pattern} has no named group, such as (?P<loss>[0-9.]+)")
        return patterns


def name_of(command: Sequence[str]) -> str:
    """What to call its run: the script's name, or else the program's."""
    scripts = (word for word in command if word.endswith((".py", ".sh")) and " " not in word)
    return next(scripts, command[0]).rpartition("/")[2]
