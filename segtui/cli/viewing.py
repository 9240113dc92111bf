"""What happens after a run has started: following it, its summary, its screenshot and the exit code."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from segtui.cli.arguments import print_json
from segtui.cli.dashboard import open_dashboard, require_terminal
from segtui.cli.notices import answering_signals, tell_of_redirect
from segtui.errors import ExitCode, InputError
from segtui.launch import control
from segtui.record.schema.documents import Status
from segtui.record.state.attempt import Cause
from segtui.record.state.reader import read_run
from segtui.record.state.result import build_result
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder
from segtui.report.destination import expand_home
from segtui.report.headless import follow
from segtui.report.summary import summary


def print_result(state: RunState, as_json: bool) -> None:
    result = build_result(state)
    if as_json:
        print_json(result)
    else:
        click.echo(summary(result))


def _after_on_end(state: RunState) -> RunState:
    """Wait for the supervisors that run it: what follows may need its work, and a Slurm job would end with us."""
    if state.live or not state.spec.on_end:
        return state
    supervisors = [rank.attempt.supervisor for rank in state.ranks if rank.attempt.supervisor]
    click.echo("segtui: running the --on-end command", err=True)
    with contextlib.suppress(KeyboardInterrupt):  # it goes on without us
        while any(supervisor.alive() for supervisor in supervisors):
            time.sleep(0.05)
    with contextlib.suppress(InputError):  # the command may have deleted the run, or resumed it
        state = state if (later := read_run(state.folder)).live else later
    return state


def _check_screenshot(path: Path, force: bool) -> None:
    """Now, rather than after hours of training."""
    from segtui.report.picture import drawn_by_us

    if path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"--screenshot {path}: the name must end in .png or .svg.")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir() or path.is_dir():
        raise InputError(f"--screenshot {path}: {path.parent} is not a folder in which that file can be written.")
    if path.exists() and not force and not drawn_by_us(path):
        raise InputError(
            f"--screenshot {path}: that file exists, and is no screenshot of ours.", "--force replaces it."
        )


@dataclass(frozen=True)
class Viewing:
    tui: bool
    detach: bool
    as_json: bool
    screenshot: Path | None
    own_exit_code: bool

    @classmethod
    def from_flags(cls, flags: dict[str, Any], own_exit_code: bool = False) -> Viewing:
        screenshot = flags["screenshot"] and expand_home(flags["screenshot"])
        self = cls(flags["tui"], flags["detach"], flags["as_json"], screenshot, own_exit_code)
        if self.detach and (self.tui or screenshot):
            other = "--tui" if self.tui else "--screenshot"
            raise InputError(
                f"--detach returns at once, so it can't go with {other}.", "Use `attach` or `export` later."
            )
        if self.tui:
            require_terminal()
        if screenshot:
            _check_screenshot(screenshot, flags["force"])
        return self

    def show(self, folder: RunFolder) -> int:
        if self.detach:
            print_result(read_run(folder), True) if self.as_json else click.echo(folder.id)
            return ExitCode.OK
        if self.tui:
            open_dashboard(folder, launched=True)
            state = read_run(folder)
        else:
            with answering_signals(folder):
                state = follow(folder, sys.stderr, control.stop)
            if not self.as_json:
                tell_of_redirect(folder)
            state = _after_on_end(state)
        self._save_screenshot(folder)
        if self.as_json or not state.live:
            print_result(state, self.as_json)
        return self._code(state.status, state.cause, state.exit_code)

    def wait_for_rank(self, folder: RunFolder, rank: int, supervisor: subprocess.Popen[bytes]) -> int:
        """For one task of many. It returns its own rank's exit code, and reads no files while it waits."""
        click.echo(f"segtui: rank {rank} of run {folder.id}", err=True)
        supervisor.wait()
        state = read_run(folder)
        self._save_screenshot(folder)
        print_result(state, self.as_json)
        outcome = state.ranks[rank].attempt.outcome
        return self._code(outcome.status, outcome.cause, outcome.exit_code) if outcome else ExitCode.FAILED

    def _save_screenshot(self, folder: RunFolder) -> None:
        if not self.screenshot:
            return
        from segtui.tui.screenshot import save_screenshot

        try:
            save_screenshot([folder], self.screenshot)
        except (InputError, OSError) as error:  # the run's own result matters more
            click.echo(f"segtui: no screenshot: {error} Try `segtui export {folder.id}`.", err=True)

    def _code(self, status: Status, cause: Cause | None, own: int | None) -> int:
        ended_by_us = status == "stopped" or (cause is not None and cause.kind == "limit")
        if self.own_exit_code and own and not ended_by_us:
            return own
        if cause and cause.kind == InputError.kind:
            return ExitCode.BAD_INPUT
        codes = {"stopped": ExitCode.STOPPED, "unavailable": ExitCode.UNAVAILABLE}
        return ExitCode.OK if status in ("ok", "running", "queued") else codes.get(status, ExitCode.FAILED)
