"""Following a run without the dashboard: a bar on a terminal, sparse plain lines in a log."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from segtui.record.state.reader import RunReader
from segtui.record.state.run import RunState
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.record.storage.output import LONGEST_LINE, SEGMENT_BYTES, OutputTail, clean
from segtui.record.storage.spec import PROFILED
from segtui.report.profile import stall_words
from segtui.units import format_bytes, format_duration, format_number

POLL_S = 0.2
LINE_S, LONGEST_LINE_S = 15, 600
BAR_CELLS = 16


class Echo:
    """The lines of a run's output that have not been shown yet, from every attempt and rank."""

    def __init__(self, folder: RunFolder, rank: int | None = None, *, whole: bool = False) -> None:
        self._folder, self._rank = folder, rank
        self._most = 4 * SEGMENT_BYTES if whole else 256_000
        self._longest = 1_000_000 if whole else LONGEST_LINE
        self._tails: dict[Attempt, OutputTail] = {}
        self._labelled = rank is None and folder.spec().ranks > 1 and not folder.spec().is_sweep
        attempts = folder.attempts()
        latest = {attempt.rank: attempt for attempt in attempts}.values()
        self._earlier = set() if whole else set(attempts) - set(latest)

    def lines(self, final: bool = False) -> Iterator[str]:
        for attempt in self._folder.attempts():
            if self._rank not in (None, attempt.rank) or attempt in self._earlier:
                continue
            label = f"[{attempt.rank}] " if self._labelled else ""
            if attempt not in self._tails and attempt.number:
                yield f"{label}[segtui: attempt {attempt.number + 1}]"
            tail = self._tails.setdefault(
                attempt, OutputTail(attempt.output, most_bytes=self._most, longest=self._longest)
            )
            skipped, pieces = tail.skipped, tail.pieces()
            if tail.skipped > skipped:
                yield f"{label}[segtui: {tail.skipped - skipped:,} bytes of output are not shown]"
            yield from (label + text for text, whole in pieces if whole)
            if final and tail.partial:
                yield label + tail.partial


def status_line(state: RunState, bar: str = "") -> str:
    """`bar` is the two characters of a progress bar, full and empty."""
    progress = state.progress
    parts = [stall_words(state.stall) if state.stall else progress.phase or state.status]
    if progress.fraction is not None:
        filled = round(progress.fraction * BAR_CELLS)
        drawn = f"{bar[0] * filled}{bar[1] * (BAR_CELLS - filled)} " if bar else ""
        parts.append(drawn + progress.count)
    if progress.step is not None:
        parts.append(f"step {progress.step:,}")
    if progress.eta_s:
        parts.append(f"{format_duration(progress.eta_s)} {progress.left}")
    if loss := state.series("loss"):
        parts.append(f"loss {format_number(loss.total.last)}")
    if (fps := state.series("fps")) and not state.stall:
        parts.append(f"{format_number(fps.total.last)} {state.info.get('fps_unit') or 'FPS'}")
    if ram := state.series("ram_bytes"):
        parts.append(f"{'RSS' if state.sample.get('ram_kind') == 'rss' else 'RAM'} {format_bytes(ram.total.last)}")
    gpu, scope = state.gpu_memory
    if gpu:
        parts.append(f"GPU {format_bytes(gpu.total.last)}" + (" (device-wide)" if scope == "device" else ""))
    return clean("  ".join(parts)).replace("\n", " ")


class Console:
    """Lines that stay, above a status line that is redrawn in place or, in a log, repeated ever more rarely."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.interactive = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._began = self._said = time.monotonic()
        self._drawn = self._phase = ""

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # nobody is reading, which is no reason to lose the result
            self._stream.write(text)
            self._stream.flush()

    def say(self, lines: list[str]) -> None:
        if lines:
            self.erase()
            self._write("".join(f"{line}\n" for line in lines))

    def erase(self) -> None:
        if self._drawn:
            self._write("\r\x1b[K")
            self._drawn = ""

    def status(self, state: RunState) -> None:
        now = time.monotonic()
        if self.interactive:
            width = os.get_terminal_size(self._stream.fileno()).columns or 80
            line = status_line(state, "━─" if "utf" in (self._stream.encoding or "").lower() else "#-")[: width - 1]
            if line != self._drawn:
                self._write(f"\r{line}\x1b[K")
                self._drawn = line
            return
        interval = min(max(LINE_S, (now - self._began) / 10), LONGEST_LINE_S)
        phase = state.progress.phase
        if now - self._said >= (interval if phase == self._phase else interval / 10):
            self._said, self._phase = now, phase
            self.say([f"[{format_duration(state.duration_s or now - self._began)}] {status_line(state)}"])


def follow(folder: RunFolder, stream: TextIO, stop: Callable[[RunFolder], RunState]) -> RunState:
    """Report on a run until it ends, or Ctrl-C calls `stop`. A user's own command shows its output too."""
    reader, console = RunReader(folder), Console(stream)
    echo = Echo(folder) if reader.spec.workload in PROFILED else None
    told: set[str] = set()
    console.say([f"segtui: run {folder.id} (Ctrl-C stops it; `segtui attach {folder.id}` opens the dashboard)"])
    try:
        while True:
            began = time.monotonic()
            state = reader.poll()
            console.say(list(echo.lines(final=not state.live)) if echo else [])
            if not state.live:
                return state
            news = {
                f"{rank.attempt.rank} {key}": f"warning: {text}"
                for rank in state.ranks
                for key, text in rank.attempt.warnings.items()
            }
            if reader.spec.device == "auto" != state.device and not echo:
                news["device"] = f"device: auto chose {state.device}"
            if not state.supervised:
                news["unsupervised"] = f"warning: {state.warnings[-1]}"
            console.say([clean(text) for text in dict.fromkeys(text for key, text in news.items() if key not in told)])
            told = set(news)  # one that was withdrawn is told again if it returns
            console.status(state)
            time.sleep(max(POLL_S, 20 * (time.monotonic() - began) if reader.spec.ranks > 1 else 0))
    except KeyboardInterrupt:
        console.say([f"segtui: stopping {folder.id}"])
        state = stop(folder)
        console.say(list(echo.lines(final=True)) if echo else [])  # such as where it saved its checkpoint
        return state
    finally:
        console.erase()
