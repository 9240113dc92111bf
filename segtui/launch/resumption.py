"""What a resume would do. A user's own command starts again from its first line, so that needs their consent."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segtui.errors import InputError
from segtui.launch import slurm
from segtui.launch.environment import remembered_environment
from segtui.launch.secrets import require_secrets
from segtui.launch.start import own_environment
from segtui.record.state.reader import read_run
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import PROFILED, Spec
from segtui.report.comparison.variants import slot_results
from segtui.supervise.code import script_of
from segtui.units import some_names

_INLINE_SHELL = re.compile(r"(?:^|[ /])(?:ba|da|z|k)?sh(?: -\S+| pipefail)*? -[a-z]*c[a-z]* ")


@dataclass(frozen=True)
class Resumption:
    state: RunState
    environment: dict[str, str]
    risk: str  # what the user must agree to first, or ""
    takes_arguments: bool
    remark: str  # names the variables that are not this shell's, or is ""


def plan_resume(folder: RunFolder, current_env: bool = False, arguments: Sequence[str] = ()) -> Resumption:
    """What a resume would do. Refuses one that can't be done."""
    state, present = read_run(folder), own_environment()
    spec = state.spec
    _require_resumable(state)
    if arguments:
        _require_room_for_arguments(spec)
    same = spec.workload in PROFILED and not current_env
    environment = remembered_environment(folder, spec, present) if same else present
    put_back = sorted(name for name in {*present, *environment} if present.get(name) != environment.get(name))
    remark = f"As at the run's start, and unlike in this shell: {some_names(put_back, 12)}." if put_back else ""
    return Resumption(state, environment, _risk(state, arguments), _takes_arguments(spec), remark)


def _require_resumable(state: RunState) -> None:
    folder, spec = state.folder, state.spec
    if state.live:
        raise InputError(f"{folder.id} is still {state.status}.", f"`segtui attach {folder.id}` shows it.")
    if state.status == "ok":
        raise InputError(f"{folder.id} ended well, so there is nothing to resume.")
    if spec.only_watches:
        raise InputError(f"{folder.id} only watched a process.", "Use `segtui watch PID` again.")
    if spec.slurm is None and folder.slurm_file.exists():
        advice = "Submit that script again: finished items are skipped."
        raise InputError(f"{folder.id} ran inside a Slurm job of your own.", advice)
    if spec.slurm is not None:
        slurm.require()
    require_secrets(spec)


def _risk(state: RunState, arguments: Sequence[str]) -> str:
    if arguments:  # giving arguments is consent, unless they drop those that made the script resume
        lost = shlex.join(word for word in state.folder.resume_arguments() if word not in arguments)
        return f"These arguments take the place of the last resume's, so it goes without {lost}." if lost else ""
    spec, loss = state.spec, "from the beginning unless it resumes by itself, and may overwrite what it saved."
    if spec.options.get("guard") == "off":
        return "Its script runs again with no guard on your files."
    if not spec.runs_user_command:
        return ""
    if spec.is_sweep:
        runs = slot_results(state.folder, spec)
        again = [run["id"] for run in runs.values() if run and run["id"] and run["status"] not in ("ok", "running")]
        return f"The command of {some_names(again)} starts again, {loss}" if again else ""
    if not any(rank.attempt.number or rank.attempt.started for rank in state.ranks):
        return ""
    command = state.folder.spec_of(0).options["command"]
    return f"`{command if isinstance(command, str) else shlex.join(command)}` starts again, {loss}"


def _takes_arguments(spec: Spec) -> bool:
    """Not if they would miss the user's script: after `a | b` or `sh -c a`, or in a shell script that takes none."""
    if not spec.runs_user_command or spec.is_sweep:
        return False
    command = spec.options["command"]
    line = command.strip() if isinstance(command, str) else shlex.join(command)
    if (isinstance(command, str) and re.search(r"[|&;#()\n]", line)) or _INLINE_SHELL.search(line):
        return False
    script = script_of(command, Path(spec.options.get("cwd") or spec.cwd))
    return not (script and script.suffix == ".sh") or bool(re.search(rb"\$\{?[@*1-9]", script.read_bytes()))


def _require_room_for_arguments(spec: Spec) -> None:
    if not spec.runs_user_command:
        raise InputError(f'A run of "{spec.workload}" resumes by itself, and takes no arguments.', "Leave them out.")
    if spec.is_sweep:
        advice = "Resume each of its runs with its own, and then the sweep. `segtui list --all` shows them."
        raise InputError("A sweep takes no arguments for its command.", advice)
    if not _takes_arguments(spec):
        raise InputError(
            "A shell stands between, so arguments at the end of the command might not reach your script.",
            'Have a shell script pass them on with "$@", or start a new run with the arguments in their place.',
        )
