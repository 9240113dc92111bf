"""Asks a live run's supervisors where its processes are."""

from __future__ import annotations

import os
import time
from typing import Any

from segtui.errors import InputError, SegtuiError
from segtui.record.state.reader import read_run
from segtui.record.state.run import RunState
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.folder import RunFolder, find_run
from segtui.report.comparison.variants import slot_results

WAIT_S = 20.0
REMOTE_WAIT_S = 75.0  # NFS may show another host a new file a minute late


def _recorded(state: RunState) -> dict[int, dict[str, Any]]:
    latest = {attempt.rank: attempt for attempt in state.folder.attempts()}
    return {rank: stored for rank, attempt in latest.items() if (stored := read_json(attempt.stacks))}


def _document(state: RunState, answers: dict[int, dict[str, Any]], silent: list[int]) -> dict[str, Any]:
    several = len(state.ranks) > 1
    processes = [
        {**process, "role": f"rank {rank}, {process['role']}" if several else process["role"]}
        for rank, answer in sorted(answers.items())
        for process in answer["processes"]
    ]
    taken = max(answer["t"] for answer in answers.values())
    return {"id": state.id, "live": state.live, "t": taken, "processes": processes, "silent_ranks": silent}


def read_stacks(folder: RunFolder) -> dict[str, Any]:
    """The stacks now or, of a run that has ended, the last that were recorded, as at a stall."""
    state = read_run(folder)
    if state.spec.is_sweep:
        runs = filter(None, slot_results(folder, state.spec).values())
        if (running := next((run for run in runs if run["status"] == "running"), None)) is None:
            raise InputError(f"{folder.id} is a sweep, and none of its runs is live.", "`segtui list -a` shows them.")
        return read_stacks(find_run(running["id"]))
    if not state.live:
        if answers := _recorded(state):
            return _document(state, answers, [])
        raise InputError(f"{folder.id} has ended ({state.status}), so it has no stacks.", "`segtui show` tells how.")
    asked = {rank.attempt.rank: rank.attempt.supervisor for rank in state.ranks if rank.status == "running"}
    if not asked:
        why = "has not started yet" if state.supervised else "has lost its supervisor, which is what reads its stacks"
        raise InputError(f"{folder.id} {why}.")
    request = os.urandom(8).hex()
    write_json(folder.stack_request_file, {"id": request})
    deadline = time.monotonic() + (WAIT_S if all(who and who.local for who in asked.values()) else REMOTE_WAIT_S)
    while True:
        time.sleep(0.1)
        latest = (read_json(folder.stack_request_file) or {}).get("id")  # somebody else may have asked since
        answers = {rank: each for rank, each in _recorded(state).items() if each["request"] in (request, latest)}
        if answers.keys() >= asked.keys() or time.monotonic() > deadline or folder.result_file.exists():
            break
    if not answers:
        raise SegtuiError(f"The supervisor of {folder.id} did not answer.", "`segtui show` tells whether it has ended.")
    return _document(state, answers, sorted(asked.keys() - answers.keys()))
