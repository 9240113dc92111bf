"""What an export is about, read once for every format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segtui.errors import InputError
from segtui.record.schema.documents import Comparison, Result
from segtui.record.state.reader import read_run
from segtui.record.state.result import build_result
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder
from segtui.report.comparison.build import compare
from segtui.report.comparison.variants import arms_of


@dataclass(frozen=True)
class Member:
    """One run. A sweep keeps the result of a run that has been deleted, but then there is no `state`."""

    result: Result
    state: RunState | None
    variant: int = 0
    label: str = ""


@dataclass(frozen=True)
class Subject:
    members: list[Member]
    own: Member | None  # the one run or sweep that was named; None if several were
    comparison: Comparison | None = None

    @property
    def title(self) -> str:
        if self.own:
            return str(self.own.result["name"])
        names = list(dict.fromkeys(str(member.result["name"]) for member in self.members))
        return " vs ".join(names) if 0 < len(names) <= 3 else "Comparison"

    @cached_property
    def variants(self) -> list[list[Member]]:
        """The runs of each row of the comparison; for one run, that run."""
        grouped: list[list[Member]] = [[] for _ in (self.comparison["rows"] if self.comparison else [None])]
        for member in self.members:
            grouped[member.variant].append(member)
        return grouped


def _read(folder: RunFolder, variant: int = 0, label: str = "") -> Member:
    state = read_run(folder)
    return Member(build_result(state), state, variant, label)


def load_subject(folders: Sequence[RunFolder]) -> Subject:
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    if not folders:
        raise InputError("There is no run to export.", "`segtui list` shows the runs.")
    own = _read(folders[0]) if len(folders) == 1 else None
    if own and own.state and not own.state.spec.is_sweep:
        return Subject([own], own)
    arms, members = arms_of(folders), []
    for variant, arm in enumerate(arms):
        for result in arm.runs:
            folder = RunFolder(Path(result["dir"]))
            kept = folder.spec_file.is_file()
            members.append(_read(folder, variant, arm.label) if kept else Member(result, None, variant, arm.label))
    return Subject(members, own, compare(arms, own.state.spec.fail_if_slower if own and own.state else None))
