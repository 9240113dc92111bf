"""The parts of a preset that every workload shares."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from segtui.config.options import Bytes, Options, Seconds
from segtui.units import parse_fraction


class Launch(Options):
    repeats: int | None = Field(
        None, ge=1, le=100, description="Runs of each variant: 3 in a sweep of a built-in workload, else 1."
    )
    procs: int = Field(1, ge=1, le=4096, description="Shards of the work to run side by side.")
    fail_if_slower: Annotated[float, BeforeValidator(parse_fraction)] | None = Field(
        None, description="Fail a sweep if a variant is slower than the first by more than this share."
    )
    on_end: str | None = Field(None, description="A shell command to run at the end. It reads the result as JSON.")


class Limits(Options):
    max_ram: Bytes | None = Field(None, ge=1_000_000, description="Stop the run when its processes hold more RAM.")
    max_gpu: Bytes | None = Field(None, ge=1_000_000, description="Stop the run when it holds more GPU memory.")
    max_time: Seconds | None = Field(None, gt=0, description="Stop the run after this long, not counting the queue.")
    grace: Seconds = Field(10, ge=0, description="How long a job has between TERM and KILL when it is stopped.")

    def recorded(self) -> dict[str, float]:
        named = {"ram_bytes": self.max_ram, "gpu_bytes": self.max_gpu, "time_s": self.max_time, "grace_s": self.grace}
        return {name: value for name, value in named.items() if value is not None}


def _bare_is_minutes(value: object) -> object:
    return f"{value}m" if str(value).strip().replace(".", "", 1).isdecimal() else value


class Slurm(Options):
    partition: str | None = Field(None, description="The partition to submit to.")
    account: str | None = Field(None, description="The account to charge.")
    qos: str | None = Field(None, description="The quality of service.")
    constraint: str | None = Field(None, description="Features that the nodes must have.")
    time: Annotated[Seconds, BeforeValidator(_bare_is_minutes)] = Field(
        "1h", ge=60, description="The time limit of one try, such as 8h. A bare number is minutes, as for sbatch."
    )  # type: ignore[assignment]
    nodes: int = Field(1, ge=1, le=4096, description="Nodes to ask for.")
    tasks_per_node: int = Field(1, ge=1, le=256, description="Ranks on each node. Each takes one shard of the work.")
    cpus_per_task: int | None = Field(None, ge=1, description="CPU cores for each rank.")
    gpus_per_node: int | None = Field(None, ge=0, description="GPUs on each node, shared out among its ranks.")
    mem: Bytes | None = Field(None, ge=1_000_000, description="RAM on each node, such as 64GB.")
    requeues: int = Field(3, ge=0, description="How often to requeue after running out of time.")
    restart_unsaved: bool = Field(
        False, description="Requeue your own command even if it did not stop to save. For one that resumes by itself."
    )
    setup: list[str] | str = Field([], description="Shell lines to run before the job, such as `module load cuda`.")
    extra: dict[str, str | int | bool] = Field({}, description="Any other sbatch options, by their long names.")

    @field_validator("partition", "account", "qos", "constraint")
    @classmethod
    def _one_line(cls, text: str | None) -> str | None:
        """A value is written into a comment of the batch script, so whatever followed a line break would be run."""
        if text is not None and not text.strip().replace("\t", " ").isprintable():
            raise ValueError(f"{text[:80]!r} holds a line break or a control character: write it on one line")
        return text and text.strip()

    @field_validator("extra")
    @classmethod
    def _each_on_one_line(cls, extra: dict[str, str | int | bool]) -> dict[str | None, str | int | None]:
        return {
            cls._one_line(name): cls._one_line(value) if isinstance(value, str) else value
            for name, value in extra.items()
        }
