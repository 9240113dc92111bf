"""Picks, from all that a job's processes said as they died, the failure that the others followed from."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from segtui.supervise.cause.launchers import LAUNCHER_ERROR, RankExit, rank_exits
from segtui.supervise.cause.symptoms import WORKERS_GONE, Blame, blame
from segtui.supervise.cause.tracebacks import Error, errors_in

SURVIVED_STEPS = 3  # a bar is drawn once more as it closes, and other ranks may finish their step
LINES_AFTER_AN_ERROR = 20  # the rest of its message, and what libraries print at exit
LINES_AFTER_A_RANK = 200  # the other ranks' final output, and the launcher's report
LINES_AFTER_A_HANDLED_ERROR = 2  # Python itself exits with 1, so any other code was the script's choice
_IN_WORKER = re.compile(r'multiprocessing/process\.py", line|, in \w*(producer|worker)\w*$')


@dataclass(frozen=True)
class Failure:
    code: int  # negative for a signal
    rank: int | None = None
    error: Error | None = None
    in_worker: bool = False  # the error is a worker's, and the job then ended for want of that worker


def _fatal(errors: Sequence[Error], code: int, launched: bool) -> list[Error]:
    """The errors that may have ended a process. One that the job printed and survived is not among them."""
    if launched:
        most_lines = LINES_AFTER_A_RANK
    elif code > 0 or code == -signal.SIGABRT:
        most_lines = LINES_AFTER_AN_ERROR if code == 1 else LINES_AFTER_A_HANDLED_ERROR
    else:
        return []
    return [
        error
        for error in errors
        if not error.background
        and error.steps_after < SURVIVED_STEPS
        and error.lines_after <= (max(most_lines, LINES_AFTER_AN_ERROR) if error.native else most_lines)
    ]


def _likeliest(errors: Sequence[Error]) -> Error | None:
    """A rank's last error is the one that ended it, and the first rank to fail brought down the others."""
    blamed = [(blame(error), error) for error in errors]
    least = min((held for held, _ in blamed), default=None)
    suspects = [error for held, error in blamed if held == least]
    suspects = [error for error in suspects if not error.native] or suspects  # an abort often follows an exception
    return min({error.rank: error for error in suspects}.values(), key=lambda error: error.at, default=None)


def _silent_rank(exits: Sequence[RankExit], errors: Sequence[Error], error: Error | None) -> RankExit | None:
    """A rank that left no error, if it is more to blame than `error`, which is the best that the others left."""
    silent = [ended for ended in exits if ended.rank is None or all(ended.rank != other.rank for other in errors)]
    crashed = [ended for ended in silent if ended.code < 0 and ended.code != -signal.SIGABRT]
    held = blame(error) if error else Blame.ECHO
    if error and held is Blame.OWN:
        return exits[0] if error.rank is not None and exits and exits[0] in crashed else None
    if held is Blame.WAITED:  # a time-out aborts every rank that waits
        silent = [ended for ended in silent if ended.code != -signal.SIGABRT]
    if error and error.rank is None and len(exits) == 1 and not crashed:
        return None  # the one rank that failed is the one that printed the error
    return next(iter(crashed or silent), None)


def _workers_error(noticed: Error, errors: Sequence[Error]) -> Error | None:
    """A worker prints its own traceback as it dies. Training may go on for a while with the batches that are ready."""
    if not WORKERS_GONE.found_in(link.text for link in noticed.chain):
        return None
    of_workers = [error for error in errors if error.at < noticed.at and any(map(_IN_WORKER.search, error.frames))]
    own = [error for error in of_workers if blame(error) is Blame.OWN and not WORKERS_GONE.found_in([error.text])]
    # Several may fail together, the first for a reason and the others for its sake. One long before is another matter.
    return next((error for error in own if error.steps_after - own[-1].steps_after < SURVIVED_STEPS), None)


def first_failure(lines: Sequence[str], code: int) -> Failure:
    """`code` is how the job's main process ended, which may be a launcher."""
    exits, printed = rank_exits(lines), errors_in(lines)
    own = [error for error in printed if not LAUNCHER_ERROR.match(error.text)]
    launchers = _fatal([error for error in printed if LAUNCHER_ERROR.match(error.text)], code, launched=True)
    errors = _fatal(own, code, launched=bool(exits or launchers))
    for ended in exits:
        if all(error.rank != ended.rank for error in errors):
            errors += [replace(error, rank=ended.rank, at=len(lines)) for error in errors_in(ended.traceback)[-1:]]
    error = _likeliest(errors)
    if error and (cause := _workers_error(error, own)):
        return Failure(code, error.rank, cause, in_worker=True)
    if silent := _silent_rank(exits, errors, error):
        return Failure(silent.code, silent.rank)
    if error and error.rank is None and len(exits) == 1:
        return Failure(code, exits[0].rank, error)
    return Failure(code, error.rank, error) if error else Failure(code, None, next(iter(launchers), None))
