from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator

from segtui.config.options import AnyPath, ExistingPath, Options
from segtui.errors import InputError


class CommandOptions(Options):
    command: list[str] | str = Field(description="The program and its arguments as a list, or one line for /bin/sh.")
    cwd: ExistingPath | None = Field(None, description="The folder to run it in. By default, the current one.")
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
    tensorboard: AnyPath | None = Field(None, description="Follow the scalars in this folder instead of its output.")

    @field_validator("command")
    @classmethod
    def _not_empty(cls, command: list[str] | str) -> list[str] | str:
        if not command or not command[0] or "\0" in "".join(command):
            raise ValueError("it is empty, or holds a NUL character")
        return command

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


def require_program(options: CommandOptions) -> None:
    if isinstance(options.command, str):
        return
    program = options.command[0]
    path = os.path.join(options.cwd or "", program)  # noqa: PTH118 (a Path would lose the leading ./)
    if not shutil.which(path if "/" in program else program):
        advice = "Check its spelling and your PATH."
        if os.path.isfile(path):  # noqa: PTH113
            advice = f"It is a file: put its interpreter first, as in `python {program}`."
        elif " " in program or "=" in program:
            advice = "Leave out the quotes. For variables, pipes and other shell syntax, use `sh -c '...'`."
        raise InputError(f"{program} is not a program that can be run.", advice)
