"""Slurm: submitting a run through submitit, and taking a rank from a job of the user's own."""

from __future__ import annotations

import contextlib
import io
import math
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from segtui.errors import InputError, UnavailableError
from segtui.record.secrets.marks import conceal, for_stored_script, needed, reveal
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import Spec
from segtui.supervise.slurm import WARNING_S, _become_supervisor, inside_job


@dataclass(frozen=True)
class Place:
    """This process's place among the tasks of an `srun`, a job array, or an `srun` in each task of an array."""

    job: str  # what squeue and scancel call the whole of it
    key: str  # the same for all its tasks, and for no other's
    rank: int
    ranks: int
    local_rank: int
    array: bool
    restart: int = 0  # how often the job has been requeued


def place(environment: Mapping[str, str] = os.environ) -> Place | None:
    if not (job := environment.get("SLURM_JOB_ID")):
        return None

    def number(name: str, default: int) -> int:
        text = environment.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else default

    # A batch script sees SLURM_NTASKS too, though only one copy of it runs: only srun sets the step's size.
    tasks = number("STEP_NUM_TASKS", 1)
    task, local_rank = (number("PROCID", 0), number("LOCALID", 0)) if tasks > 1 else (0, 0)
    restart = number("RESTART_COUNT", 0)
    if "SLURM_ARRAY_TASK_ID" not in environment:
        return Place(job, f"{job}-{number('STEP_ID', 0)}", task, tasks, local_rank, array=False, restart=restart)
    job, first, count = environment["SLURM_ARRAY_JOB_ID"], number("ARRAY_TASK_MIN", 0), number("ARRAY_TASK_COUNT", 1)
    span, offset = number("ARRAY_TASK_MAX", first) - first, number("ARRAY_TASK_ID", 0) - first
    stride = max(number("ARRAY_TASK_STEP", 1), 1)
    index = offset // stride if span == (count - 1) * stride else -1  # the gaps of a list such as 1,2,9 are unknown
    return Place(job, job, index * tasks + task, count * tasks, local_rank, array=True, restart=restart)


def require() -> None:
    if not shutil.which("sbatch"):
        raise UnavailableError(
            "--slurm needs Slurm, and there is no sbatch here.", "Run it on a login node of the cluster."
        )


def _parameters(spec: Spec) -> dict[str, Any]:
    """For submitit, which writes them into a script in the run folder."""
    table = reveal(spec.slurm)  # a weak password may be the account's name too, and #SBATCH lines expand nothing
    minutes, setup = math.ceil(table["time"] / 60), conceal(table["setup"])
    setup = setup if isinstance(setup, str) else "\n".join(setup)
    extra = {key.replace("-", "_"): value for key, value in table["extra"].items() if key != "export"}
    extra = {key: value for key, value in {"requeue": True, **extra}.items() if value is not False}
    cpus = extra.get("cpus_per_task", table["cpus_per_task"])
    # srun would inherit a narrow `export` and drop what `setup` sets. Since Slurm 22.05 it does not inherit the cores.
    srun_args = ["--export=ALL", *([f"--cpus-per-task={cpus}"] if cpus else [])]
    parameters = {
        **{key: table[key] for key in ("partition", "account", "qos", "constraint", "nodes", "cpus_per_task")},
        "job_name": "segtui",
        "time": minutes,
        "signal_delay_s": WARNING_S if minutes >= 5 else 0,
        "ntasks_per_node": table["tasks_per_node"],
        "gpus_per_node": table["gpus_per_node"],
        "mem": table["mem"] and f"{math.ceil(table['mem'] / 2**20)}M",
        "setup": [for_stored_script(setup)] if setup else None,
        "srun_args": srun_args,
        "stderr_to_stdout": True,
        "wckey": None,
        "additional_parameters": extra,
    }
    return {key: value for key, value in parameters.items() if value is not None or key == "wckey"}


def _export(spec: Spec) -> str | None:
    """What sbatch is to pass on of the environment, which is how secrets reach the job."""
    export = reveal(spec.slurm)["extra"].get("export", os.environ.get("SBATCH_EXPORT"))
    if export is None:
        return None
    passed = {item.partition("=")[0] for item in str(export).split(",")}
    wanted = needed(conceal([spec.options, spec.cwd, spec.on_end, (spec.slurm or {})["setup"]]))
    if "ALL" not in map(str.upper, passed) and (lacking := [name for name in wanted if name not in passed]):
        raise InputError(
            f"Secrets reach the job through its environment, and sbatch's export leaves out {' and '.join(lacking)}.",
            f'Under [slurm.extra], write export = "{",".join(lacking)}" with any other names, or "ALL".',
        )
    return str(export)


@contextlib.contextmanager
def _sbatch_environment(environment: Mapping[str, str], export: str | None) -> Iterator[None]:
    """`export` may give a token its value, so it goes by a variable and stays out of the script."""
    before = dict(os.environ)
    # The new job would inherit the task count and CPU binding of one that we are inside.
    inherited = {name for name in environment if name.startswith("SLURM_") and inside_job()} - {"SLURM_CONF"}
    for name in before.keys() - environment.keys() | inherited:
        os.environ.pop(name, None)
    os.environ.update({name: value for name, value in environment.items() if name not in inherited})
    if export is not None:
        os.environ["SBATCH_EXPORT"] = export
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def submit(folder: RunFolder, spec: Spec, environment: Mapping[str, str]) -> None:
    import submitit

    executor = submitit.SlurmExecutor(folder=folder.path / "slurm")
    executor.update_parameters(**_parameters(spec))
    try:
        # What submitit prints, its error says too.
        with _sbatch_environment(environment, _export(spec)), contextlib.redirect_stderr(io.StringIO()):
            job = executor.submit(_become_supervisor, str(folder.path))
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        said = " ".join(line for line in str(error).splitlines() if line.strip())
        raise InputError(f"Slurm refused the job: {said}", "Check the preset's [slurm] table.") from error
    write_json(folder.slurm_file, {"job": job.job_id})


def cancel(folder: RunFolder) -> None:
    """Cancel a job that we submitted. A job of the user's own is theirs: its tasks see the stop request and exit."""
    if (job := folder.slurm_job()) and folder.spec().slurm is not None and shutil.which("scancel"):
        # Job ids are reused, so the name and the owner must match too.
        subprocess.run(["scancel", "--me", "--name=segtui", job], capture_output=True, check=False)
