"""Which runs are writing to an output folder now. Runs with the same settings may share it, and others may not."""

from __future__ import annotations

import contextlib
import os
import random
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from segtui.errors import InputError
from segtui.inference.items.provenance import Provenance
from segtui.record.files import read_json, write_json
from segtui.record.folder import RunFolder
from segtui.record.identity import Identity
from segtui.record.reader import read_run

CLAIMS = ".segtui-claims"
TRIES = 5


class Claim:
    """A folder of one worker's own, where its files wait to be moved into place. A dead worker's is deleted."""

    def __init__(self, output: Path, workload: str, provenance: Provenance, run: RunFolder) -> None:
        self.folder = output / CLAIMS / os.urandom(8).hex()
        self._output, self._provenance = output, provenance
        identity = Identity.of(os.getpid())
        self._owner = {**asdict(provenance), "workload": workload, "dir": str(run.path)}
        self._owner["process"] = identity and asdict(identity)

    def take(self) -> None:
        """Each worker announces itself and then looks for rivals, so of two that race at least one sees the other."""
        for _ in range(TRIES):
            self._announce(working=True)
            rival = next((owner for owner in self._others() if self._difference(owner)), None)
            if rival is None:
                return
            self.release()
            time.sleep(random.uniform(0.05, 0.3))  # both may have stepped back
        assert rival is not None
        raise InputError(
            f"The run {rival['run']} is writing to {self._output} with other settings ({self._difference(rival)}).",
            f"Choose another output, wait for it to end, or stop it with `segtui stop {rival['run']}`.",
        )

    def finish(self) -> bool:
        """Say that this worker's items are written. True if no other worker is still at work."""
        self._announce(working=False)
        return not any(owner["working"] for owner in self._others())

    def release(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.parent.rmdir()

    def _announce(self, working: bool) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_json(self.folder / "owner", {**self._owner, "working": working})
        except OSError as error:
            advice = "Make room there, or set output to a folder that you can write to."
            raise InputError(f"The output {self._output} cannot be written to: {error.strerror}.", advice) from None

    def _others(self) -> list[dict[str, Any]]:
        """Live workers of the same workload. Those of another write other files."""
        owners = []
        for folder in self.folder.parent.iterdir():
            if folder == self.folder or not (owner := read_json(folder / "owner")):
                continue
            if not _is_alive(owner):
                shutil.rmtree(folder, ignore_errors=True)
            elif owner["workload"] == self._owner["workload"]:
                owners.append(owner)
        return owners

    def _difference(self, owner: dict[str, Any]) -> str:
        return self._provenance.difference(Provenance.read(owner))


def _is_alive(owner: dict[str, Any]) -> bool:
    if owner["process"] and (alive := Identity(**owner["process"]).alive()) is not None:
        return alive
    try:  # it ran on another machine
        state = read_run(RunFolder(Path(owner["dir"])))
    except InputError:
        return False
    workers = [rank.attempt.job for rank in state.ranks if rank.attempt.outcome is None]
    return state.live and any(worker and asdict(worker) == owner["process"] for worker in workers)
