"""The options of every workload that runs a command of the user's own."""

from __future__ import annotations

import os
import shutil

from pydantic import Field, field_validator

from segtui.config.options import ExistingPath, Options
from segtui.errors import InputError


class CommandLine(Options):
    command: list[str] | str = Field(description="The program and its arguments as a list, or one line for /bin/sh.")
    cwd: ExistingPath | None = Field(None, description="The folder to run it in. By default, the current one.")

    @field_validator("command")
    @classmethod
    def _not_empty(cls, command: list[str] | str) -> list[str] | str:
        if not command or not command[0] or "\0" in "".join(command):
            raise ValueError("it is empty, or holds a NUL character")
        return command


def require_program(options: CommandLine) -> None:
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
