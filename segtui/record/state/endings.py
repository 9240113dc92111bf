"""What can be said of an attempt that its supervisor did not see to the end."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from segtui.record.state.attempt import AttemptState, Cause, Outcome
from segtui.record.storage.identity import Identity, this_boot
from segtui.record.storage.spec import Spec
from segtui.units import format_bytes

NEAR_CEILING = 0.8
OOM_RECENT_S = 120  # time for a launcher to notice a dead rank and give up; an older kill was somebody else's
OOM_ADVICE = "Use fewer loader workers or a smaller batch, or ask for more RAM. --max-ram stops a run cleanly first."
UNWATCHED = "Its supervisor died before the end, so memory and limits were not watched from then on."


def resume_advice(spec: Spec, run_id: str) -> str:
    if spec.only_watches:  # which can't be resumed
        return ""
    if spec.runs_user_command and not spec.is_sweep:
        return f"`segtui resume {run_id}` starts the command again, from the beginning unless you add its arguments."
    return f"`segtui resume {run_id}` continues it."


def last_figures(attempt: AttemptState) -> dict[str, Any]:
    """What was measured just before an attempt ended."""
    names = ("ram_bytes", "gpu_bytes", "shm_bytes", "loss", "fps")
    figures: dict[str, Any] = {name: attempt.series[name].total.last for name in names if name in attempt.series}
    figures |= {"ram_limit_bytes": attempt.sample.get("ram_limit_bytes"), "done": attempt.done, "total": attempt.total}
    if (step := attempt.training.step) is not None:  # the script's own count may be of images, or of one epoch
        figures |= {"done": step, "total": attempt.total if step == attempt.done and not attempt.unit else None}
    figures["phase"] = attempt.phases[-1][1] if attempt.phases else None
    whole = ("_bytes", "done", "total")
    return {key: int(value) if key.endswith(whole) else value for key, value in figures.items() if value is not None}


def failed_checks(attempt: AttemptState) -> Cause | None:
    failed = [f"The check {each.name} failed: {each.message}" for each in attempt.checks.values() if not each.passed]
    return Cause("check", " ".join(failed)) if failed else None


def with_reported_outcome(attempt: AttemptState, spec: Spec) -> AttemptState:
    """A copy with the outcome that the job itself recorded, if it did and no judge had yet to run."""
    outcome = attempt.reported
    if outcome is None or (outcome.status == "ok" and spec.judge):
        return attempt
    loss = attempt.last_loss or 0.0
    diverged = None if math.isfinite(loss) else Cause("non-finite-loss", f"It ended with a loss of {loss}.")
    if outcome.status == "ok" and (cause := diverged or failed_checks(attempt)):
        outcome = Outcome("failed", cause, outcome.exit_code)
    if outcome.cause:
        outcome = replace(outcome, cause=replace(outcome.cause, last=last_figures(attempt)))
    warnings = {key: text for key, text in attempt.warnings.items() if key != "stall"}
    return replace(attempt, outcome=outcome, warnings=warnings | {"unwatched": UNWATCHED})


def why_lost(attempt: AttemptState, spec: Spec, run_id: str) -> tuple[str, str]:
    """The message and the advice for an attempt that recorded no end."""
    again = resume_advice(spec, run_id)
    if attempt.supervisor is None:
        return "It never started.", f"`segtui resume {run_id}` starts it."
    if attempt.started is None:
        return "Its supervisor died while it was queued or starting.", f"`segtui resume {run_id}` starts it."
    if spec.is_sweep:
        what = "The process that starts its runs died. The run that it had last started may still be going."
        return what, f"{again} `segtui stop {run_id}` ends that run."
    if spec.only_watches:
        return "Its supervisor died, so the recording ended.", "Use `segtui watch PID` again."
    if attempt.reported:
        what = "Its supervisor died. The job went on and reported its results, but nothing checked them."
        return what, f"`segtui resume {run_id}` measures again."
    what = "Its supervisor and its job are gone, and neither recorded how it ended."
    if sign := _sign_of_oom(attempt):
        what += f" Probably its whole cgroup was killed for want of RAM, as systemd and Kubernetes do: {sign}."
        return what, f"{OOM_ADVICE} {again}"
    if _restarted(attempt.supervisor):
        return f"{what} The machine has restarted since.", again
    suspects = "A kill, a logout, the scheduler, or an out-of-memory kill of its whole cgroup can do this."
    if attempt.info.get("oom_kills_group"):
        suspects = "Its cgroup has memory.oom.group set, so one allocation past the RAM limit kills all its processes."
    return what, f"{suspects} {again}"


def _sign_of_oom(attempt: AttemptState) -> str:
    if attempt.updated - attempt.info.get("oom_killed_at", -math.inf) < OOM_RECENT_S:
        return "the cgroup's count of out-of-memory kills had just risen"
    ram, ceiling = attempt.series.get("ram_bytes"), attempt.sample.get("ram_limit_bytes")
    if ram and ceiling and ram.total.last > NEAR_CEILING * ceiling:
        return f"it last held {format_bytes(ram.total.last)} of the {format_bytes(ceiling)} that it could get"
    return ""


def _restarted(supervisor: Identity) -> bool:
    return supervisor.named_as_here and supervisor.boot.partition("/")[0] != this_boot().partition("/")[0]
