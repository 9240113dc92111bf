"""Who may write to an output folder now. Runs with the same settings may share it, each with items of its own."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from segtui.errors import InputError
from segtui.inference.items.provenance import Provenance, short_digest
from segtui.record.storage.claim import Owner, Taken, claim
from segtui.record.storage.folder import RunFolder

PREFIX = ".segtui-claim-"
PATIENCE_S = 1  # for a worker that holds the folder only to see whether it was the last


class Claim:
    """One worker's hold on an output. Other workloads write other files, and have claims of their own."""

    def __init__(self, output: Path, workload: str, provenance: Provenance, run: RunFolder) -> None:
        self._output, self._provenance, self._run = output, provenance, run
        self._path = output / f"{PREFIX}{workload}"
        self._held = ExitStack()

    def take(self) -> Claim:
        options = self._run.spec().options | {"overwrite": None}
        same_work = self._path.with_name(f"{self._path.name}-{short_digest(options)}")
        try:
            self._hold(self._path, json.dumps(self._provenance.settings, sort_keys=True), self._other_settings)
            self._hold(same_work, self._run.id, lambda _: "the same options")
        except OSError as error:
            advice = "Make room there, or set output to a folder that you can write to."
            raise InputError(f"The output {self._output} cannot be written to: {error.strerror}.", advice) from None
        return self

    def release(self) -> None:
        self._held.close()

    def leave(self, if_last: Callable[[], None]) -> Owner | None:
        """Releases the folder, and returns a worker that still holds it. With none, `if_last` has it to itself."""
        self.release()
        try:
            with claim(self._path, self._run.id):
                if_last()
        except Taken as taken:
            return taken.owner
        return None

    def _hold(self, path: Path, group: str, describe: Callable[[Owner], str]) -> None:
        try:
            self._held.enter_context(claim(path, self._run.id, group=group, wait_s=PATIENCE_S))
        except Taken as taken:
            self.release()
            rival = taken.owner
            raise InputError(
                f"The run {rival.name} is writing to {self._output} with {describe(rival)}.",
                f"Choose another output, wait for it to end, or stop it with `segtui stop {rival.name}`.",
            ) from None

    def _other_settings(self, rival: Owner) -> str:
        difference = rival.group and self._provenance.difference(Provenance(json.loads(rival.group)))
        return f"other settings ({difference})" if difference else "other settings"


def writing(output: Path, name: str, run: str | None) -> AbstractContextManager[None]:
    """Waits until no other worker is writing the files of this name."""
    return claim(output / f"{PREFIX}{short_digest(name)}", str(run), wait_s=math.inf)
