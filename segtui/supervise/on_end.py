"""`--on-end`: the user's command, run once when a run is over, with the result on its standard input."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

from segtui.errors import InputError
from segtui.record.events.writer import EventWriter
from segtui.record.secrets.marks import reveal
from segtui.record.state.reader import read_run
from segtui.record.state.result import build_result, cache_result
from segtui.record.state.run import Rank, RunState
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.record.storage.output import clean
from segtui.report.summary import news_of
from segtui.supervise.process import LOG_WRITER_WAIT_S, start_log_writer


def _as_it_ended(folder: RunFolder) -> RunState:
    """By its ranks' own verdicts. Seen from inside its Slurm job, a cancelled run would still read as queued."""
    state = read_run(folder)
    ranks = [Rank(rank.attempt, rank.attempt.outcome.status) if rank.attempt.outcome else rank for rank in state.ranks]
    return replace(state, ranks=ranks)


def run_on_end(folder: RunFolder, attempt: Attempt) -> None:
    """For a supervisor that has recorded its end. It does nothing until the last rank has."""
    try:
        state = _as_it_ended(folder)
    except InputError:  # it has been deleted
        return
    if not state.spec.on_end or state.live:
        return
    # Ranks that end together all find the run over, and the one that creates the log goes on. A resume gets a new one.
    path = folder.path / f"on-end-{len(state.attempts)}.log"
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return
    except OSError:  # a full disk, which is worth hearing of
        pass
    if problem := _run(state, path):
        writer = EventWriter(attempt.path / "on-end.jsonl")
        writer.warn("on-end", f"The --on-end command {problem}. See {path}.")
        writer.close()
        cache_result(folder)


def _run(state: RunState, log: Path) -> str:
    """What went wrong, if anything. Text from the job reaches the shell only as the values of variables."""
    result, cwd = build_result(state), Path(reveal(state.spec.cwd))
    facts = {"SEGTUI_ID": state.id, "SEGTUI_STATUS": state.status, "SEGTUI_MESSAGE": clean(news_of(result))}
    try:
        # A log writer takes out secrets, and stays for as long as a background process still prints.
        log_writer = start_log_writer(subprocess.PIPE, log)
        try:
            code = subprocess.run(
                ["/bin/sh", "-c", reveal(state.spec.on_end)],
                input=f"{json.dumps(result)}\n".encode(),
                stdout=log_writer.stdin,
                stderr=subprocess.STDOUT,
                cwd=cwd if cwd.is_dir() else None,
                env={**os.environ, **facts},
                start_new_session=True,
            ).returncode
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                log_writer.communicate(timeout=LOG_WRITER_WAIT_S)
    except (OSError, ValueError) as error:
        return f"could not start: {error}"
    return "" if code == 0 else f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
