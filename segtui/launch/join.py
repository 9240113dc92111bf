"""Inside a Slurm job of the user's own, the supervisor stays in the foreground and all tasks share one run."""

from __future__ import annotations

import hashlib
import json
import signal
import subprocess
from dataclasses import replace

from segtui.config.registry import get_workload
from segtui.errors import InputError
from segtui.launch.slurm import Place
from segtui.launch.start import SUPERVISOR, own_environment
from segtui.record.files import write_json
from segtui.record.folder import RunFolder, create_run, slug
from segtui.record.spec import Spec
from segtui.supervise.process import module_command


def shares_run(spec: Spec, place: Place) -> bool:
    """Whether the tasks are ranks of one run, rather than each a run of its own."""
    if place.ranks == 1 or spec.options.get("num_shards") not in (None, 1):  # the user has split the work already
        return False
    if get_workload(spec.workload).shardable:
        return True
    if place.array:
        return False
    if not spec.runs_user_command:  # a command splits its own work, as DDP does
        advice = "Start one task, or add --procs 1 to make each task a run of its own."
        raise InputError(f'The workload "{spec.workload}" can\'t be split over {place.ranks} tasks.', advice)
    return True


def join(spec: Spec, place: Place) -> RunFolder:
    if place.rank < 0:
        advice = "Use a range such as --array=0-7, or set the options shard and num_shards yourself."
        raise InputError("The ids of this job array are not a range, so a task can't tell its shard.", advice)
    # One script may start several runs, which their options tell apart.
    digest = hashlib.sha256(json.dumps([spec.workload, spec.options], sort_keys=True).encode()).hexdigest()[:4]
    folder = create_run(replace(spec, ranks=place.ranks), f"slurm{place.key}-{digest}-{slug(spec.name)}")
    write_json(folder.slurm_file, {"job": place.job})
    return folder


def start_attached(folder: RunFolder, rank: int, local_rank: int) -> subprocess.Popen[bytes]:
    """A supervisor that stays our child, where Slurm accounts for it, and gets the signals that we do."""
    command = module_command(SUPERVISOR, folder.path, rank, local_rank)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=own_environment())
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, lambda received, _: child.send_signal(received))
    return child
