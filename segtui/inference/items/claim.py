"""Who may write to an output folder now. Runs with the same settings may share it, each with items of its own."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from segtui.errors import InputError
from segtui.inference.items.provenance import Provenance, short_digest
from segtui.record.storage.claim import Owner, Taken, claim
from segtui.record.storage.folder import RunFolder

PREFIX = ".segtui-claim-"
PATIENCE_S = 1  # for a worker that holds the folder only to see whether it was the last


@contextmanager
def holding(output: Path, workload: str, provenance: Provenance, run: RunFolder) -> Iterator[None]:
    """One worker's hold on an output. Other workloads write other files, and have claims of their own."""
    path, settings = output / f"{PREFIX}{workload}", json.dumps(provenance.settings, sort_keys=True)
    same_work = path.with_name(f"{path.name}-{short_digest(run.spec().options | {'overwrite': None})}")
    with ExitStack() as held:
        try:
            held.enter_context(claim(path, run.id, group=settings, wait_s=PATIENCE_S))
            held.enter_context(claim(same_work, run.id, group=run.id, wait_s=PATIENCE_S))
        except Taken as taken:
            rival = taken.owner
            why = "the same options" if rival.group == rival.name else _other_settings(provenance, rival)
            raise InputError(
                f"The run {rival.name} is writing to {output} with {why}.",
                f"Choose another output, wait for it to end, or stop it with `segtui stop {rival.name}`.",
            ) from None
        except OSError as error:
            advice = "Make room there, or set output to a folder that you can write to."
            raise InputError(f"The output {output} cannot be written to: {error.strerror}.", advice) from None
        yield


def _other_settings(provenance: Provenance, rival: Owner) -> str:
    difference = rival.group and provenance.difference(Provenance(json.loads(rival.group)))
    return f"other settings ({difference})" if difference else "other settings"


def writing(output: Path, name: str, run: str | None) -> AbstractContextManager[None]:
    """Waits until no other worker is writing the files of this name."""
    return claim(output / f"{PREFIX}{short_digest(name)}", str(run), wait_s=math.inf)
