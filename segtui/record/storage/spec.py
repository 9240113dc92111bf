"""`spec.json`: all that is needed to start a run, and to show it without loading its workload."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from segtui.errors import InputError
from segtui.record.events.lines import FORMAT
from segtui.record.secrets.marks import conceal
from segtui.record.storage.files import read_json, write_json

COMMAND, WATCH, PROBE = "command", "watch", "probe"
PROFILED = (COMMAND, PROBE)  # the job is, or itself starts, a command of the user's own
# The result of these is a time or a speed, which other programs on the machine would spoil.
TIMING_PROBES = (PROBE, "step-probe", "loader-probe", "frame-latency", "track", "self-test")


def states_results(workload: str) -> bool:
    """Whether it has results of its own. Those of a plain command or a watched process only repeat its series."""
    return workload not in (COMMAND, WATCH)


@dataclass(frozen=True)
class Spec:
    workload: str
    name: str = ""  # the preset's, the command's, or one the user gave
    preset: str = ""
    description: str = ""
    device: str = "auto"  # as asked for; the worker reports what it chose
    options: dict[str, Any] = field(default_factory=dict)  # validated, with defaults filled in and paths absolute
    limits: dict[str, float] = field(default_factory=dict)  # ram_bytes, gpu_bytes, time_s, grace_s
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    repeats: int = 1
    fail_if_slower: float | None = None
    slurm: dict[str, Any] | None = None  # None runs on this machine
    ranks: int = 1
    cwd: str = ""
    created: float = 0.0
    parent: str | None = None  # the sweep that this run is a variant of
    after: list[str] = field(default_factory=list)  # runs to wait for
    # What the workload declared (config/workload.py):
    environment: dict[str, str] = field(default_factory=dict)
    speed: str | None = None
    quality: str | None = None
    headline: list[str] = field(default_factory=list)
    summed: list[str] = field(default_factory=list)
    judge: str | None = None
    sample_s: float | None = None
    format: int = FORMAT
    on_end: str | None = None  # a shell command, run when the run is over

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep) or self.repeats > 1

    @property
    def runs_user_command(self) -> bool:
        """The job is the command line in `options["command"]`, and not segtui's worker."""
        return self.workload == COMMAND

    @property
    def only_watches(self) -> bool:
        """The job is a process that segtui did not start, and leaves alone when the run is stopped."""
        return self.workload == WATCH

    @property
    def is_hooked(self) -> bool:
        return self.runs_user_command and bool(self.options.get("hooks", True))

    @property
    def keeps_masks(self) -> bool:
        """Whether sample images from the job may be stored. A workload's own option of that name is a path."""
        return not self.is_scraped or bool(self.options.get("masks", True))

    @property
    def is_scraped(self) -> bool:
        """The job is the user's own program, so its metrics are read from its output or its TensorBoard files."""
        return self.runs_user_command or self.only_watches

    def save(self, path: Path) -> None:
        write_json(path, conceal(asdict(self)), sync=True)

    @classmethod
    def load(cls, path: Path) -> Spec:
        stored = read_json(path) or {}
        version = stored.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{path.parent} is a run of format {version}, and this segtui reads up to format {FORMAT}.",
                "Upgrade segtui to open it.",
            )
        blank = cls("")
        known = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        fits = all(
            getattr(blank, name) is None or isinstance(value, type(getattr(blank, name))) or name == "created"
            for name, value in known.items()
        )
        if not fits or "workload" not in known or version is None:
            raise InputError(f"{path} is missing or damaged, so the run can't be opened.")
        return cls(**known)
