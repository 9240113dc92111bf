"""A failure that a shell hid: `python train.py | tee log` exits with the code of `tee`, whatever became of Python."""

from __future__ import annotations

import re
import signal
from dataclasses import replace
from pathlib import PurePath

from segtui.profiling.script.reports import LastPython
from segtui.record.state.attempt import Cause
from segtui.record.storage.spec import Spec
from segtui.supervise.cause.diagnosis import Evidence, explain
from segtui.supervise.cause.first_failure import LINES_AFTER_A_RANK, LINES_AFTER_AN_ERROR, SURVIVED_STEPS
from segtui.supervise.cause.tracebacks import Error, errors_in

_SIGNALS = {"Killed": 9, "Segmentation fault": 11, "Aborted": 6, "Bus error": 7, "Illegal instruction": 4}
# How bash and dash report that a program died of a signal.
_SHELL_REPORT = re.compile(rf"(?:.*: line \d+: +\d+ )?({'|'.join(_SIGNALS)})(?: +\(core dumped\))?(?:  +\S.*|$)")
# The frame with which the traceback of an uncaught exception begins. That of a SyntaxError names no function.
_OUTERMOST = re.compile(r'File "(.*)", line \d+(?:, in <module>|, in _run_module_as_main)?$')
# Python's words for a missing script, and Hydra's after it has printed an exception itself.
_GAVE_UP = re.compile(r".*: can't open file '|Set the environment variable HYDRA_FULL_ERROR=1")
_ADVICE = "The command still exited with 0, as a pipe does unless the shell has `set -o pipefail`."


def may_hide_failures(spec: Spec) -> bool:
    """False for a command that is Python itself, as its exit code can be trusted."""
    if not spec.runs_user_command:
        return False
    command = spec.options["command"]
    return isinstance(command, str) or not PurePath(command[0]).name.startswith("python")


def hidden_failure(evidence: Evidence, python: LastPython | None) -> Cause | None:
    """For a command that is not itself a Python, and that exited with 0. `python` is None if the hooks reached none."""
    cause = _cause(evidence, python)
    return cause and replace(cause, advice=f"{cause.advice} {_ADVICE}")


def _cause(evidence: Evidence, python: LastPython | None) -> Cause | None:
    lines = [line for line in evidence.lines if line.strip()]
    report = next(filter(None, map(_SHELL_REPORT.match, lines[-3:])), None)
    if report and not (python and python.ended):
        return explain(evidence, -_SIGNALS[report[1]])
    if any(map(_GAVE_UP.match, lines[-1:])):
        return explain(evidence, 1)
    if python and not python.ended:
        vanished = Cause("signal", "Its last Python was killed, or crashed.", "PYTHONFAULTHANDLER=1 shows a crash.")
        return explain(evidence, -signal.SIGKILL) if evidence.oom_kills else vanished
    printed = next((error for error in reversed(errors_in(lines)) if not error.background), None)
    if printed and _ended_it(printed, python):
        cause = explain(evidence, 1)
        return cause if cause.kind != "exit-code" else Cause("exception", printed.text, "`segtui logs` has the rest.")
    # A script's traceback may have gone to a file. One of `python -c` is more often a test of what is installed.
    if not printed and python and python.error and python.just_now and python.arguments[:1] != ["-c"]:
        return Cause("exception", python.error, "Its traceback is not in the log.")
    return None


def _ended_it(error: Error, python: LastPython | None) -> bool:
    files = [PurePath(found[1]).name for found in map(_OUTERMOST.search, error.frames) if found]
    if not (files or error.native) or error.steps_after >= SURVIVED_STEPS:
        return False
    if python is None or python.error:
        return error.lines_after <= (LINES_AFTER_A_RANK if python else LINES_AFTER_AN_ERROR)
    # The last hooked Python ended well, so it caught this error, unless a later one without hooks printed it.
    scripts = {"<string>" if word == "-c" else PurePath(word).name for word in python.arguments}
    return not error.lines_after and scripts.isdisjoint(files)
