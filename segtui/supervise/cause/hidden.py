"""A failure that a shell hid: `python train.py | tee log` exits with the code of `tee`, whatever became of Python."""

from __future__ import annotations

import re
from collections.abc import Sequence

from segtui.supervise.cause.first_failure import LINES_AFTER_A_RANK, LINES_AFTER_AN_ERROR, SURVIVED_STEPS
from segtui.supervise.cause.tracebacks import Error, errors_in

_SIGNALS = {"Killed": 9, "Segmentation fault": 11, "Aborted": 6, "Bus error": 7, "Illegal instruction": 4}
# How bash and dash report that a program died of a signal.
_SHELL_REPORT = re.compile(rf"(?:.*: line \d+: +\d+ )?({'|'.join(_SIGNALS)})(?: +\(core dumped\))?(?:  +\S.*|$)")
_OUTERMOST = re.compile(r", in (?:<module>|_run_module_as_main)$|, line \d+$")  # the latter is a SyntaxError's


def hidden_exit_code(lines: Sequence[str], uncaught: bool | None, python_is_main: bool) -> int | None:
    """The code with which a program died at the end of a command that itself exited with 0, if one did.

    `uncaught` says whether any Python in the job died of an exception. It is None if the hooks reached none of them.
    """
    lines = [line for line in lines if line.strip()]
    if not python_is_main and (report := next(filter(None, map(_SHELL_REPORT.match, lines[-3:])), None)):
        return -_SIGNALS[report[1]]
    if python_is_main and not uncaught:  # its own exit code vouches for it
        return None
    # Where the hooks saw only clean exits, a traceback that has more output after it was caught and printed.
    most_lines = LINES_AFTER_A_RANK if uncaught else LINES_AFTER_AN_ERROR if uncaught is None else 0
    last = [error for error in errors_in(lines) if not error.background][-1:]
    fatal = [each for each in last if each.steps_after < SURVIVED_STEPS and each.lines_after <= most_lines]
    return 1 if any(map(_reached_the_top, fatal)) else None


def _reached_the_top(error: Error) -> bool:
    """The traceback of a caught exception begins at the function that caught it."""
    return error.native or any(map(_OUTERMOST.search, error.frames))
