"""Being told that a run has ended or stalled."""

import os
import pty
import shutil

import pytest

from benchmarks.dashboard import SEGTUI, Terminal
from segtui.launch import control
from segtui.tui import announcer
from segtui.tui.announcer import kind_of, notification
from segtui.tui.graphics.tmux import Pane
from segtui.tui.state.endings import EndingsSource
from segtui.tui.state.history import HistorySource
from tests.runs import start_command, state_when
from tests.tui import recorded
from tests.tui.recorded import Recording


def news(source):
    return [(result["id"], "stalled" if result["stall"] else result["status"]) for result in source.read()]


@pytest.mark.usefixtures("frozen")
def test_each_ending_and_stall_is_news_once_and_old_ones_never():
    old, live, source = Recording("a-old").start(), Recording("b-live").start(at=100), EndingsSource()
    old.end(1, "failed", kind="k", message="m")
    assert news(source) == []
    live.emit(101, "info", warning={"key": "stall", "message": "Stalled?"})
    assert (news(source), news(source)) == ([("b-live", "stalled")], [])
    live.end(102)
    Recording("c-quick").start().end(1, "failed", kind="k", message="m")  # begun and over between two looks
    Recording("d-variant", parent="e-sweep").start().end(1)
    assert (sorted(news(source)), news(source)) == ([("b-live", "ok"), ("c-quick", "failed")], [])
    old.start(at=100).end(101)  # a resume
    assert (news(source), news(source)) == ([("a-old", "ok")], [])


@pytest.mark.usefixtures("frozen")
def test_a_run_that_falls_silent_is_news_when_it_is_lost_and_a_deleted_one_is_not(monkeypatch):
    monkeypatch.setattr("segtui.tui.state.endings.QUIET_S", 0)
    source, (_, deleted) = EndingsSource(), (Recording(name).start(at=100) for name in ("a-lost", "b-deleted"))
    assert news(source) == []
    shutil.rmtree(deleted.folder.path)
    monkeypatch.setattr("segtui.record.state.reader.time.time", lambda: recorded.NOW + 600)
    assert news(source) == [("a-lost", "lost")]


@pytest.mark.usefixtures("frozen")
def test_a_history_at_rest_looks_into_no_run_and_still_sees_a_resume(monkeypatch):
    run, history = Recording("a-old").start(), HistorySource()
    run.end(1, "failed", kind="k", message="m")
    assert (history.read()[0].status, history.read()) == ("failed", None)
    with monkeypatch.context() as patch:
        patch.setattr("segtui.tui.state.run_index.version_of", pytest.fail)
        assert history.read() is None
    run.start(at=100)
    assert history.read()[0].status == "running"


@pytest.mark.usefixtures("real_runs")
def test_the_terminal_is_told_while_another_screen_is_open(monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.setenv("SEGTUI_NOTIFY", "osc9")
    folder = start_command("sleep", 600)
    state_when(folder, lambda state: state.sample)
    with Terminal([*SEGTUI, "top"]) as terminal:
        terminal.wait_for("command")
        start_command("sh", "-c", "sleep 3; exit 3")
        terminal.wait_for("\x1b\\\a")
        control.stop(folder, wait=False)
        terminal.wait_for(f"\x1b]9;segtui: {folder.id} stopped after")


@pytest.mark.parametrize("kind", ["osc9", "osc777", "osc99"])
def test_text_from_a_job_cannot_end_the_sequence(kind):
    sent = notification("a;b\x1b\\\a\x9c\x1b]0;title\n" + "x" * 9999, kind)
    assert sent.startswith(f"\x1b]{kind[3:]};") and sent.endswith("\x1b\\")
    assert sent[1:-2].isprintable() and len(sent) < 250


def test_the_sequence_suits_the_terminal_unless_one_is_chosen():
    given = [{"TERM": "xterm-kitty"}, {"TERM": "foot"}, {}, {"TERM": "foot", "SEGTUI_NOTIFY": " Bell"}]
    assert [kind_of(environment) for environment in given] == ["osc99", "osc777", "osc9", "bell"]
    assert notification("text", "bell") == ""


@pytest.mark.parametrize(("visible", "passthrough"), [(True, True), (True, False), (False, True)])
def test_it_gets_through_tmux_from_any_pane(monkeypatch, visible, passthrough):
    ours, theirs = pty.openpty()
    monkeypatch.setattr(announcer, "this_pane", lambda: Pane(0, 0, visible, passthrough, False, os.ttyname(theirs), ""))
    sent = announcer.through_tmux("\x1b]9;x\x1b\\")
    if visible and passthrough:
        assert sent == "\x1bPtmux;\x1b\x1b]9;x\x1b\x1b\\\x1b\\"
    else:
        assert (sent, os.read(ours, 99)) == ("", b"\x1b]9;x\x1b\\")
    os.close(ours), os.close(theirs)
