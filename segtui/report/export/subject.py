"""What an export is about, read once for every format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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
    label: str = ""


@dataclass(frozen=True)
class Subject:
    variants: list[list[Member]]  # the runs of each row of the comparison; for one run, that run
    own: Member | None  # the one run or sweep that was named; None if several were
    comparison: Comparison | None = None

    @property
    def title(self) -> str:
        if self.own:
            return str(self.own.result["name"])
        names = list(dict.fromkeys(str(member.result["name"]) for member in self.members))
        return " vs ".join(names) if 0 < len(names) <= 3 else "Comparison"

    @property
    def members(self) -> list[Member]:
        return [member for variant in self.variants for member in variant]


def _read(folder: RunFolder, label: str = "") -> Member:
    state = read_run(folder)
    return Member(build_result(state), state, label)


def _member(result: Result, label: str) -> Member:
    folder = RunFolder(Path(result["dir"]))
    return _read(folder, label) if folder.spec_file.is_file() else Member(result, None, label)


def load_subject(folders: Sequence[RunFolder]) -> Subject:
    folders = list({folder.path.resolve(): folder for folder in folders}.values())
    if not folders:
        raise InputError("There is no run to export.", "`segtui list` shows the runs.")
    own = _read(folders[0]) if len(folders) == 1 else None
    if own and own.state and not own.state.spec.is_sweep:
        return Subject([[own]], own)
    arms = arms_of(folders)
    variants = [[_member(result, arm.label) for result in arm.runs] for arm in arms]
    return Subject(variants, own, compare(arms, own.state.spec.fail_if_slower if own and own.state else None))
