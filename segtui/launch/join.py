"""Inside a Slurm job of the user's own, the supervisor stays in the foreground and all tasks share one run."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import re
import signal
import subprocess
from dataclasses import replace

from segtui.config.registry import get_workload
from segtui.errors import InputError
from segtui.launch.environment import remember_environment
from segtui.launch.slurm import Place
from segtui.launch.start import SUPERVISOR, own_environment
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import RunFolder, create_run, slug
from segtui.record.storage.spec import Spec
from segtui.supervise.process import module_command, pmi_files
from segtui.supervise.signals import STOPPING, USER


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
    spec, name = replace(spec, ranks=place.ranks), _shared_name(spec, place)
    # If each task starts the same thing twice, their first starts share one run and their second another.
    for turn in itertools.count(1):
        folder = create_run(spec, name if turn == 1 else f"{name}-{turn}")
        own = folder.task_file(place.rank)
        own.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            own.with_suffix(f".joined-{place.restart}").touch(exist_ok=False)
            break
    replace(spec, created=folder.spec().created).save(own)
    write_json(folder.slurm_file, {"job": place.job})
    return folder


def _shared_name(spec: Spec, place: Place) -> str:
    """One script may start several runs. A workload's options tell them apart, but a command's differ by rank."""
    name = re.sub(r"\d+", "", spec.name) if spec.runs_user_command else spec.name
    known_by = name if spec.runs_user_command else spec.options
    digest = hashlib.sha256(json.dumps([spec.workload, known_by], sort_keys=True).encode()).hexdigest()[:4]
    return f"slurm{place.key}-{digest}-{slug(name)}"


def start_attached(folder: RunFolder, rank: int, local_rank: int) -> subprocess.Popen[bytes]:
    """A supervisor that stays our child, where Slurm accounts for it, and gets the signals that we do."""
    if not folder.slurm_file.exists():  # a run that several tasks share can't be resumed
        remember_environment(folder, folder.spec(), own_environment())
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)  # for the child too, until it has its handlers
    try:
        child = subprocess.Popen(
            module_command(SUPERVISOR, folder.path, rank, local_rank),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=own_environment(),
            pass_fds=pmi_files(),
        )
        for number in (signal.SIGTERM, *USER):
            signal.signal(number, lambda received, _: child.send_signal(received))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return child
