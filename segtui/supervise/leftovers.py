"""Processes of a run that have outlived its main process, or its supervisor."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import psutil

from segtui.errors import InputError
from segtui.record.state.reader import RunReader
from segtui.record.state.run import LIVE, Rank, RunState
from segtui.record.storage.files import read_json
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.identity import Identity
from segtui.system.process_tree import ProcessTree

MOST_NAMED = 8


def open_runs(folders: Iterable[RunFolder]) -> Iterator[RunReader]:
    """A reader for each run that has been neither deleted nor damaged."""
    for folder in folders:
        with contextlib.suppress(InputError):
            yield RunReader(folder)


def named(members: Iterable[Identity]) -> str:
    """`rsync (PID 71), 4 of python`. Never their arguments, which may hold secrets."""
    pids: dict[str, list[int]] = {}
    for member in members:
        with contextlib.suppress(psutil.Error):
            pids.setdefault(psutil.Process(member.pid).name(), []).append(member.pid)
    names = [f"{name} (PID {each[0]})" if len(each) == 1 else f"{len(each)} of {name}" for name, each in pids.items()]
    return ", ".join(names[:MOST_NAMED]) + (" and more" if len(names) > MOST_NAMED else "")


def tree_of(state: RunState, rank: Rank) -> ProcessTree | None:
    """The processes of a rank on this machine, as far as they can be found without its supervisor."""
    attempt = rank.attempt
    # A supervisor may die between starting the job and recording it.
    main = attempt.job or attempt.supervisor
    if main is None or not main.local or state.spec.only_watches or state.spec.is_sweep:
        return None
    tree = ProcessTree(main, attempt=state.folder.attempt(attempt.rank, attempt.number).path)
    tree.find_strays()
    return tree


def leftovers(state: RunState) -> list[ProcessTree]:
    """What still runs of the ranks that are over, but whose supervisors did not live to end their processes."""
    unswept = [rank for rank in state.ranks if rank.status not in ("queued", "running", "unsupervised")]
    trees = [tree_of(state, rank) for rank in unswept if rank.attempt.ended is None]
    of_variants = [tree for variant in _last_variants(state) for tree in leftovers(variant)]
    return [tree for tree in trees if tree and tree.members()] + of_variants


def abandoned_variants(state: RunState) -> list[RunState]:
    """The runs of a sweep that go on although its driver has died."""
    return [variant for variant in _last_variants(state) if variant.live]


def _last_variants(state: RunState) -> list[RunState]:
    """The runs of a sweep that were going when its driver died."""
    if not state.spec.is_sweep or state.live or state.ranks[0].attempt.ended:
        return []
    copies = filter(None, map(read_json, (state.folder.path / "variants").glob("*.json")))
    ids = [str(copy.get("id")) for copy in copies if copy.get("status") in LIVE]
    return [reader.poll() for reader in open_runs(RunFolder(state.folder.path.parent / run_id) for run_id in ids)]
