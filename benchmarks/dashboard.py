"""What the dashboard costs in a terminal: on a live run, a finished one, a long history, `top`, and 256 ranks.

Each case starts the real command in a pseudo-terminal. A screen counts as painted when text that needs the run's data
has arrived. An empty Textual application is timed in the same way, as the floor of what start-up can cost.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import pty
import re
import select
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from dataclasses import asdict
from pathlib import Path

import psutil

from benchmarks.harness import Figure, finish
from segtui.launch import control
from segtui.record.events.lines import encode
from segtui.record.state.reader import AttemptReader
from segtui.record.state.result import load_result
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import RunFolder, create_run, find_run, list_runs, runs_folder
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec
from segtui.tui.state.run_index import RESCAN_S

SEGTUI = [sys.executable, "-m", "segtui"]
COLUMNS, ROWS = 120, 36
SETTLE_S = 3
STARTS = 5
JOB = """
import itertools, random, time, segtui
for step in itertools.count(1):
    loss = 1 / step**0.3 + random.random() / 20
    segtui.log(loss=loss, items=8, step=step, total=5000)
    print(f"step {step}: the loss is {loss:.4f}, and this line is about as long as most", flush=True)
    time.sleep(0.1)
"""
EMPTY_APP = """
from textual.app import App
from textual.widgets import Label
class Empty(App):
    def compose(self): yield Label("peak")
Empty().run()
"""


class Terminal:
    def __init__(self, command: list[str]) -> None:
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        environment = {**os.environ, "TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        self._since = time.monotonic()
        self.process = psutil.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()
        self.hang_up()

    def hang_up(self) -> None:
        if self._ours >= 0:
            os.close(self._ours)
            self._ours = -1

    def _read(self, seconds: float) -> bytes:
        return os.read(self._ours, 1 << 16) if select.select([self._ours], [], [], max(seconds, 0))[0] else b""

    def wait_for(self, text: str, key: str = "") -> float:
        """Seconds until `text` is sent, since the start or since `key` was pressed."""
        if key:
            self._since = time.monotonic()
            os.write(self._ours, key.encode())
        seen = b""
        while text.encode() not in re.sub(rb"\x1b\[[0-9;]*m", b"", seen):
            if time.monotonic() - self._since > 60:
                sys.exit(f"The dashboard never showed {text!r}.")
            seen += self._read(1)
        return time.monotonic() - self._since

    def drain(self, seconds: float) -> int:
        sent, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            sent += len(self._read(end - time.monotonic()))
        return sent

    def cost(self, seconds: float) -> dict[str, float]:
        self.drain(SETTLE_S)
        before = sum(self.process.cpu_times()[:2])
        sent = self.drain(seconds)
        memory = self.process.memory_full_info()
        return {
            "cpu_percent": round(100 * (sum(self.process.cpu_times()[:2]) - before) / seconds, 2),
            "kb_per_s": round(sent / seconds / 1e3, 2),
            "rss_mb": round(memory.rss / 1e6),
        }


def first_paint(command: list[str], text: str) -> float:
    """The median of several starts, after one that fills the bytecode cache as an install does."""
    times = []
    for _ in range(STARTS + 1):
        with Terminal(command) as terminal:
            times.append(terminal.wait_for(text))
    return round(statistics.median(times[1:]), 3)


def one_run(seconds: float) -> list[Figure]:
    subprocess.run([*SEGTUI, "run", "--detach", "--", sys.executable, "-c", JOB], check=True, capture_output=True)
    folder, attach = find_run("last"), [*SEGTUI, "attach"]
    try:
        time.sleep(SETTLE_S)
        paint = first_paint(attach, "peak")
        with Terminal(attach) as terminal:
            terminal.wait_for("peak")
            live = terminal.cost(seconds)
    finally:
        control.stop(folder)
    with Terminal(attach) as terminal:
        terminal.wait_for("peak")
        ended = terminal.cost(seconds)
    return [
        Figure("live: first paint, s", paint, at_most=0.8),
        Figure("live: % of a core", live["cpu_percent"], at_most=1.5),
        Figure("live: kB/s", live["kb_per_s"], at_most=2),
        Figure("live: RSS, MB", live["rss_mb"], at_most=85),
        Figure("finished: % of a core", ended["cpu_percent"], at_most=0.5),
        Figure("finished: kB/s", ended["kb_per_s"], at_most=0),
    ]


def fill_history(original: RunFolder, runs: int) -> None:
    """With copies of a run that has ended, less its events and logs, which the history does not open."""
    result = load_result(original)
    for index in range(len(list_runs()), runs):
        copy = RunFolder(runs_folder() / f"{index:06x}-copy")
        copy.new_attempt(0)
        copy.spec_file.hardlink_to(original.spec_file)
        write_json(copy.result_file, {**result, "id": copy.id, "dir": str(copy.path)})


def history(runs: int, seconds: float) -> list[Figure]:
    """A cost is measured for a minute at least, so that it includes the rescan that is made once a minute."""
    original = find_run("last")
    fill_history(original, 1000)
    paint = first_paint(SEGTUI, "1,000 in all")
    fill_history(original, runs)
    with Terminal(SEGTUI) as terminal:
        terminal.wait_for(f"{len(list_runs()):,} in all")
        idle = terminal.cost(max(seconds, RESCAN_S))
    with Terminal([*SEGTUI, "top"]) as terminal:
        terminal.wait_for("command")
        top = terminal.cost(seconds)
    return [
        Figure("history of 1,000 runs: painted, s", paint, at_most=1),
        Figure(f"idle home with {runs:,} runs: % of a core", idle["cpu_percent"], at_most=2),
        Figure(f"idle home with {runs:,} runs: RSS, MB", idle["rss_mb"]),
        Figure(f"top with {len(psutil.pids())} processes: % of a core", top["cpu_percent"]),
        Figure("top: kB/s", top["kb_per_s"]),
    ]


def rank_events(t: float, done: int) -> bytes:
    metrics = {"values": {"masks": done % 17}, "items": 1 + done % 3, "seconds": 1.0, "done": done}
    sample = {"ram_bytes": 1_000_000_000 + done % 50 * 1_000_000, "ram_kind": "pss", "gpu_bytes": 4_000_000_000}
    return encode({"t": t, "ev": "metrics", **metrics}) + encode({"t": t, "ev": "sample", **sample})


def many_ranks(ranks: int, seconds: float, history_s: int = 3600) -> list[Figure]:
    """Simulated ranks with an hour of history each, which report once a second and are read up to 10 s apart."""
    folder, began = create_run(Spec("segment", name="simulated", ranks=ranks)), time.time() - history_s
    first, me = folder.claim_attempt(0), asdict(Identity.of(os.getpid()))
    opening = encode({"t": began, "ev": "start", "supervisor": me, "job": me})
    opening += encode({"t": began, "ev": "phase", "name": "segment", "total": 2 * history_s, "unit": "items"})
    first.events.write_bytes(opening + b"".join(rank_events(began + n, n) for n in range(history_s)))
    reader = AttemptReader(first)
    reader.poll()
    reader.save_summary()
    for rank in range(1, ranks):
        shutil.copytree(first.path, first.path.with_name(f"{rank}.0"))
    over = threading.Event()

    def report() -> None:
        while not over.wait(1):
            for attempt in folder.attempts():
                with attempt.events.open("ab") as file:
                    file.write(rank_events(time.time(), int(time.time() - began)))

    threading.Thread(target=report).start()
    try:
        with Terminal([*SEGTUI, "attach", folder.id]) as terminal:
            opened = terminal.wait_for("peak")
            terminal.drain(opened)  # the announcer also reads the run once, which takes about as long
            cost, answers = terminal.cost(seconds), []
            for key, text in [("7", "phase or cause"), ("1", "GPU memory")] * 15:
                answers.append(terminal.wait_for(text, key))
                terminal.drain(0.25)
    finally:
        over.set()
    return [
        Figure(f"{ranks} ranks: painted, s", round(opened, 2)),
        Figure(f"{ranks} ranks: key to screen, median s", round(statistics.median(answers), 3), at_most=0.15),
        Figure(f"{ranks} ranks: key to screen, slowest s", round(max(answers), 3), at_most=0.5),
        Figure(f"{ranks} ranks: % of a core", cost["cpu_percent"]),
        Figure(f"{ranks} ranks: RSS, MB", cost["rss_mb"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="how long each cost is measured")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--ranks", type=int, default=256)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"SEGTUI_HOME": home, "PYTHONPYCACHEPREFIX": str(Path(home, "bytecode"))}
        floor = first_paint([sys.executable, "-c", EMPTY_APP], "peak")
        figures = one_run(arguments.seconds)
        figures.insert(1, Figure("live: first paint over an empty Textual app's", round(figures[0].value / floor, 2)))
        figures += history(arguments.runs, arguments.seconds) + many_ranks(arguments.ranks, 2 * arguments.seconds)
    finish("dashboard", *figures, terminal=f"{COLUMNS}x{ROWS}, true colour", empty_app_first_paint_s=floor)


if __name__ == "__main__":
    main()
