"""Where runs live, and the layout of one run's folder."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from segtui.errors import InputError
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec


def _user_folder(variable: str, default: str, on_mac: str) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / on_mac / "segtui"
    return Path(os.environ.get(variable) or Path.home() / default) / "segtui"


def _in_home(name: str) -> Path | None:
    home = os.environ.get("SEGTUI_HOME")
    return Path(home).expanduser().absolute() / name if home else None


def runs_folder() -> Path:
    return _in_home("runs") or _user_folder("XDG_DATA_HOME", ".local/share", "Application Support") / "runs"


def cache_folder() -> Path:
    return _in_home("cache") or _user_folder("XDG_CACHE_HOME", ".cache", "Caches")


def make_home() -> None:
    """Runs hold commands, logs and photos, so their home is private unless it is a folder that the user made."""
    chosen = _in_home("")
    for folder in [chosen] if chosen else [runs_folder().parent, cache_folder()]:
        with contextlib.suppress(OSError):  # whatever is then written there reports it
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not chosen and not folder.is_symlink():
                folder.chmod(0o700)


@dataclass(frozen=True)
class _Inside:
    """An attribute whose value is the path of this name inside its owner's folder."""

    name: str

    def __get__(self, owner: Attempt | RunFolder, _: type) -> Path:
        return owner.path / self.name


@dataclass(frozen=True, order=True)
class Attempt:
    """One try of one rank: `ranks/<rank>.<number>/`."""

    rank: int
    number: int
    path: Path

    events = _Inside("supervisor.jsonl")
    starter = _Inside("starter.json")  # names the process that is starting it: the launcher, and then the supervisor
    summary = _Inside("summary.json")
    output = _Inside("output.log")
    hooks = _Inside("hooks")
    stacks = _Inside("stacks.json")

    @classmethod
    def at(cls, path: Path) -> Attempt | None:
        match = re.fullmatch(r"(\d+)\.(\d+)", path.name, re.ASCII)
        return cls(int(match[1]), int(match[2]), path) if match else None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    spec_file = _Inside("spec.json")
    result_file = _Inside("result.json")
    starter = _Inside("starter.json")  # names the process that made the run, and is to make its first attempts
    stop_file = _Inside("stop")
    stack_request_file = _Inside("stack-request.json")
    trace_request_file = _Inside("trace-request.json")
    slurm_file = _Inside("slurm.json")
    environment_file = _Inside("environment.json")
    resume_file = _Inside("resume.json")  # holds the arguments that a resume added to the user's command
    artifacts = _Inside("artifacts")

    @property
    def id(self) -> str:
        return self.path.name

    def spec(self) -> Spec:
        return Spec.load(self.spec_file)

    def task_file(self, rank: int) -> Path:
        return self.path / "tasks" / f"{rank}.json"

    def slurm_job(self) -> str:
        return str((read_json(self.slurm_file) or {}).get("job") or "")

    def resume_arguments(self) -> list[str]:
        return list((read_json(self.resume_file) or {}).get("arguments", ()))

    def spec_of(self, rank: int) -> Spec:
        """What a rank runs now. Each task of an `srun` has typed its own command line, and a resume may add to one."""
        spec = Spec.load(own) if (own := self.task_file(rank)).exists() else self.spec()
        if not (added := self.resume_arguments()):
            return spec
        line = spec.options["command"]
        command = f"{line.strip()} {shlex.join(added)}" if isinstance(line, str) else [*line, *added]
        return replace(spec, options={**spec.options, "command": command})

    def attempts(self) -> list[Attempt]:
        try:
            return sorted(filter(None, map(Attempt.at, (self.path / "ranks").iterdir())))
        except OSError:
            return []

    def attempt(self, rank: int, number: int) -> Attempt:
        return Attempt(rank, number, self.path / "ranks" / f"{rank}.{number}")

    def new_attempt(self, rank: int) -> Attempt:
        number = 0
        while True:
            with contextlib.suppress(FileExistsError):
                self.attempt(rank, number).path.mkdir(parents=True)
                self.result_file.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    os.utime(self.path.parent)  # a dashboard polls this one timestamp, and not every run
                return self.attempt(rank, number)
            number += 1

    def claim_attempt(self, rank: int) -> Attempt:
        """For a supervisor: the attempt that the launcher prepared or, if that is taken (a requeue), a new one."""
        prepared = [attempt for attempt in self.attempts() if attempt.rank == rank][-1:]
        while True:
            attempt = prepared.pop() if prepared else self.new_attempt(rank)
            with contextlib.suppress(FileExistsError):
                attempt.events.touch(exist_ok=False)
                return attempt


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:24].strip("-") or "run"


def cannot_create_run(error: OSError) -> InputError:
    advice = "Make room there, or set SEGTUI_HOME to a folder that you can write to."
    return InputError(f"Can't create a run in {runs_folder()}: {error.strerror}.", advice)


def create_run(spec: Spec, run_id: str | None = None, starter: Identity | None = None) -> RunFolder:
    """A new run folder. With `run_id`, processes that race to create it all end up in the same one."""
    spec = replace(spec, created=time.time(), cwd=spec.cwd or str(Path.cwd()))
    make_home()
    root = runs_folder()
    # Built under a hidden name and then renamed, so that no reader meets a run without its spec.
    draft = RunFolder(root / f".new-{os.urandom(8).hex()}")
    try:
        draft.artifacts.mkdir(parents=True)
        spec.save(draft.spec_file)
        if starter:
            write_json(draft.starter, asdict(starter))
        while True:
            target = root / (run_id or f"{os.urandom(3).hex()}-{slug(spec.name or spec.workload)}")
            try:
                return RunFolder(draft.path.rename(target))
            except OSError:
                if not target.exists():
                    raise
                if run_id:
                    return RunFolder(target)
    except OSError as error:
        raise cannot_create_run(error) from error
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)


def list_runs() -> list[RunFolder]:
    """Every run, in no order."""
    try:
        entries = list(os.scandir(runs_folder()))
    except OSError:
        return []
    return [RunFolder(Path(entry.path)) for entry in entries if entry.is_dir() and not entry.name.startswith(".")]


def find_run(name: str, *, newest_of_name: bool = False) -> RunFolder:
    """The run with this id, folder, name or unique start of an id. `last` is the newest that is not part of a sweep.

    `newest_of_name` is for commands that only look: others refuse a name that several runs have.
    """
    if name == "last":
        if newest := newest_run():
            return newest
        raise InputError(
            f"There are no runs in {runs_folder()} yet.",
            "Start one with `segtui run -- python train.py`, or `segtui --preset quickstart`.",
        )
    runs = list_runs()
    if exact := [run for run in runs if run.id == name]:
        return exact[0]
    if name and os.path.isfile(Path(os.path.expanduser(name), "spec.json")):  # noqa: PTH111, PTH113 (these never raise)
        return RunFolder(Path(name).expanduser().resolve())
    alike = [run for run in runs if run.id.endswith(f"-{slug(name)}")]
    if named := _newest_first(alike, lambda spec: spec.name == name):
        if len(named) > 1 and not newest_of_name:
            shown = ", ".join(run.id for run in named[:5]) + (", ..." if len(named) > 5 else "")
            raise InputError(f'{len(named)} runs are called "{name}": {shown}.', "Give the id of one.")
        return named[0]
    matches = sorted(run.id for run in runs if name and run.id.startswith(name))
    if len(matches) > 1:
        shown = ", ".join(matches[:5]) + (", ..." if len(matches) > 5 else "")
        raise InputError(f'"{name}" is the start of {len(matches)} runs: {shown}.', "Type more of the id.")
    if not matches:
        raise InputError(f'There is no run "{name}" in {runs_folder()}.', "`segtui list` shows the runs.")
    return RunFolder(runs_folder() / matches[0])


def newest_run(wanted: Callable[[Spec], bool] = lambda spec: True) -> RunFolder | None:
    """Of the runs that open and are not part of a sweep."""
    return next(iter(_newest_first(list_runs(), wanted)), None)


def _newest_first(runs: list[RunFolder], wanted: Callable[[Spec], bool]) -> list[RunFolder]:
    dated = []
    for run in runs:
        with contextlib.suppress(InputError):
            if (spec := run.spec()).parent is None and wanted(spec):
                dated.append((spec.created, run.id, run))
    return [run for *_, run in sorted(dated, reverse=True)]
