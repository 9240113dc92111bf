"""The real command in a pseudo-terminal: what it sends, and how it ends."""

import fcntl
import re
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from rich.console import Console
from rich.segment import Segment
from textual.strip import Strip

from benchmarks.dashboard import SEGTUI, Terminal
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import find_run
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.terminal.repaint import ShownCells
from segtui.tui.text.styles import BAD, GOOD
from tests.tui import recorded

SLEEPER = ["run", "--detach", "--", sys.executable, "-c", "import time; time.sleep(600)"]


@pytest.mark.usefixtures("real_runs")
def test_quitting_detaches_and_says_how_to_come_back(segtui):
    segtui(*SLEEPER)
    folder = find_run("last")
    with Terminal([*SEGTUI, "attach"]) as terminal:
        terminal.wait_for("running")
        terminal.wait_for(f"to come back: segtui attach {folder.id}", key="q")
        assert terminal.process.wait(30) == 0
    assert read_run(folder).status == "running"


@pytest.mark.usefixtures("real_runs")
def test_the_viewer_exits_when_its_terminal_goes_even_with_no_signal(segtui):
    segtui(*SLEEPER)
    with Terminal([*SEGTUI, "attach"]) as terminal:  # not its controlling terminal, so no SIGHUP is sent
        terminal.wait_for("running")
        terminal.hang_up()
        assert terminal.process.wait(30) == 128 + signal.SIGHUP
    assert read_run(find_run("last")).status == "running"


def test_a_finished_run_sends_nothing_and_sigterm_restores_the_terminal():
    recorded.finished_run()
    with Terminal([*SEGTUI, "attach"]) as terminal:
        terminal.wait_for("peak")
        while terminal.drain(1):
            pass
        assert terminal.drain(2.5) == 0
        terminal.process.terminate()
        terminal.wait_for("\x1b[?1049l")


def test_a_narrowed_terminal_keeps_nothing_of_the_wider_screen():
    recorded.finished_run()
    with Terminal([*SEGTUI, "attach"]) as terminal:
        terminal.wait_for("peak")
        while terminal.drain(1):
            pass
        fcntl.ioctl(terminal._ours, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        terminal.process.send_signal(signal.SIGWINCH)
        sent, top_line = b"", []
        for _ in range(60):  # until the top line has been sent whole, at the new width
            sent += terminal._read(1)
            plain = re.sub(r"\x1b\[[0-9;?]*[a-z]", "", sent.decode(errors="ignore"))
            top_line = [(int(x), text) for x, text in re.findall(r"\x1b\[1;(\d+)H([^\x1b]*)", plain)]
            if any(x + len(text) - 1 == 80 for x, text in top_line):
                break
            while more := terminal._read(0.2):
                sent += more
    assert any(x + len(text) - 1 == 80 for x, text in top_line)


def test_attach_starts_without_the_heavy_libraries():
    script = f"""
import asyncio, sys
from tests.tui.driving import opened
from segtui.record.storage.folder import find_run
async def main():
    async with opened(find_run({recorded.finished_run().id!r})): pass
asyncio.run(main())
print(sorted({{"pydantic", "numpy", "scipy", "PIL", "torch"}} & set(sys.modules)))
"""
    root = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True).stdout == "[]\n"


def test_only_cells_that_changed_are_sent():
    shown, console = ShownCells(), Console(force_terminal=True, color_system="standard")

    def sent(text, style=GOOD):
        return re.sub(r"\x1b\[[0-9;]*m", "", shown.update([(2, 4, Strip([Segment(text, style)]))], console))

    assert sent("loss 0.51 at step 10") == "\x1b[5;3Hloss 0.51 at step 10"
    assert sent("loss 0.51 at step 10") == ""
    assert sent("loss 0.52 at step 11") == "\x1b[5;11H2\x1b[5;22H1"
    assert sent("loss", BAD) == "\x1b[5;3Hloss"
    assert sent("日本") == "\x1b[5;3H日本"
    assert sent("loss", BAD) == "\x1b[5;3Hloss"


def test_each_style_is_set_once_for_a_whole_frame():
    line = Strip([Segment("ab", GOOD), Segment("c", BAD)])
    sent = ShownCells().update([(0, 0, line), (4, 1, line)], Console(force_terminal=True, color_system="standard"))
    assert sent == "\x1b[32m\x1b[1;1Hab\x1b[2;5Hab\x1b[0m\x1b[31m\x1b[1;3Hc\x1b[2;7Hc\x1b[0m"


@pytest.mark.parametrize(
    ("environment", "capabilities"),
    [
        ({"TERM": "tmux-256color", "LANG": "en_GB.UTF-8"}, Capabilities()),
        ({"TERM": "xterm", "COLORTERM": "truecolor", "COLORFGBG": "0;15"}, Capabilities(light=True)),
        ({"TERM": "screen", "LANG": "C.UTF-8", "LC_ALL": "C"}, Capabilities(16, unicode=False)),
        ({"TERM": "linux", "LANG": "C.UTF-8"}, Capabilities(16, unicode=False)),
        ({"TERM": "xterm-256color", "NO_COLOR": "1"}, Capabilities(0)),
        (
            {"TERM": "xterm-256color", "SEGTUI_THEME": "light", "SEGTUI_ASCII": "1"},
            Capabilities(unicode=False, light=True),
        ),
    ],
)
def test_capabilities_follow_the_environment(environment, capabilities):
    assert Capabilities.detect(environment) == capabilities


@pytest.mark.parametrize(("environment", "unicode"), [({"LANG": "C"}, False), ({}, True)])
def test_the_c_locale_is_seen_although_python_replaces_it(environment, unicode):
    script = "from segtui.tui.terminal.capabilities import Capabilities as C; print(C.detect().unicode)"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == f"{unicode}\n"
