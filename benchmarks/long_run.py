"""Attaching to a week-long run of a million events, beside a run of five minutes.

The events are generated, then folded and summarised by the supervisor's own reader. The last 30 s are left out of the
summary, as they would be at the worst moment of a live run.
"""

import os
import tempfile
import time
from dataclasses import asdict

from benchmarks.dashboard import SEGTUI, Terminal, first_paint, rank_events
from benchmarks.harness import Figure, finish
from segtui.record.events.lines import encode
from segtui.record.state.reader import AttemptReader, read_run
from segtui.record.storage.folder import create_run
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec
from segtui.supervise.monitor import SUMMARY_S

WEEK_S = 7 * 86400


def attach(events: int, seconds: float) -> tuple[float, float]:
    """Seconds to the first paint, and MB of RSS."""
    folder, began, pairs = create_run(Spec("command", name="generated")), time.time() - seconds, events // 2
    attempt, me = folder.claim_attempt(0), asdict(Identity.of(os.getpid()))
    summarised = pairs - round(SUMMARY_S * pairs / seconds)
    with attempt.events.open("ab") as file:
        file.write(encode({"t": began, "ev": "start", "supervisor": me, "job": me}))
        for step in range(pairs):
            if step == summarised:
                file.flush()
                reader = AttemptReader(attempt)
                reader.poll()
                reader.save_summary()
            file.write(rank_events(began + step * seconds / pairs, step))
    assert read_run(folder).series("ram_bytes").total.count == pairs
    command = [*SEGTUI, "attach", folder.id]
    painted = first_paint(command, "peak")
    with Terminal(command) as terminal:
        return painted, terminal.cost(1)["rss_mb"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["SEGTUI_HOME"] = home
        (short_s, short_mb), (long_s, long_mb) = attach(600, 300), attach(1_000_000, WEEK_S)
    finish(
        "long_run",
        Figure("a million events: first paint, s", long_s, at_most=2),
        Figure("a million events: RSS over a short run's", round(long_mb / short_mb, 3), at_most=1.1),
        short={"first_paint_s": short_s, "rss_mb": short_mb},
        long={"rss_mb": long_mb},
    )
