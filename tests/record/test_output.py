import tempfile
import tracemalloc
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from segtui.record.storage.output import LONGEST_LINE, SEGMENT_BYTES, OutputLines, OutputTail, Stamps, segments
from segtui.supervise import log_writer


def lines_of(chunks):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "output.log")
        log = OutputLines(path)
        for chunk in chunks:
            with path.open("ab") as file:
                file.write(chunk)
            log.poll()
        return log.lines


def test_a_redrawn_bar_leaves_one_line():
    assert lines_of([b"start\r", b"\n\r 1%", b"\r 50%\r", b"100%\nnext\r"]) == ["start", "100%", "next"]


def test_escape_sequences_go_and_markup_stays_text():
    assert lines_of([b"\x1b[31mred\x1b[0m \x1b]0;title\x07[/bold] \x00\xff\n"]) == ["red [/bold] \ufffd"]


@given(st.lists(st.binary(max_size=30) | st.sampled_from([b"\r", b"\n", b"\x1b[", b"\x1b]", b"\xc2\x9b"]), max_size=20))
def test_any_bytes_give_the_same_harmless_lines_however_they_arrive(chunks):
    lines = lines_of(chunks)
    assert lines == lines_of([b"".join(chunks)])
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for line in lines for c in line)


def test_a_reader_follows_rotations_without_losing_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(log_writer, "SEGMENT_BYTES", 100)
    log, tail, seen = log_writer.RotatingLog(tmp_path / "output.log"), OutputTail(tmp_path / "output.log"), []
    for number in range(200):
        log.write(b"line %d\n" % number)
        seen += tail.read() if number % 7 == 3 else []
    assert [text for text, _ in seen + tail.read()] == [f"line {number}" for number in range(200)]
    assert sorted(tmp_path.iterdir()) == sorted(segments(tmp_path / "output.log"))
    assert (tmp_path / "output.first.log").read_text().startswith("line 0\n")
    assert (tmp_path / "output.first.log").read_bytes().count(log_writer.GAP) == 1


def test_an_endless_line_is_cut():
    cut, end = lines_of([b"x" * 100_000] * 5 + [b"\nend\n"])
    assert (len(cut), cut[-20:], end) == (LONGEST_LINE, "x [segtui: line cut]", "end")


def test_a_secret_is_replaced_wherever_a_read_cuts_it(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_hf_abcdefgh")
    text = b"hf_ token hf_hf_hf_abcdefgh end\n"
    for cut in range(len(text)):
        redactor = log_writer.Redactor()
        assert redactor.feed(text[:cut]) + redactor.feed(text[cut:]) == b"hf_ token hf_<secret:HF_TOKEN> end\n"


def test_a_whole_log_of_short_lines_is_read_in_bounded_memory(tmp_path):
    (tmp_path / "output.log").write_bytes(b"y\n" * SEGMENT_BYTES)
    tracemalloc.start()
    try:
        assert next(OutputTail(tmp_path / "output.log", most_bytes=4 * SEGMENT_BYTES).pieces()) == ("y", True)
        assert tracemalloc.get_traced_memory()[1] < 8 * SEGMENT_BYTES
    finally:
        tracemalloc.stop()


def test_nested_bars_leave_no_lines_and_hide_none(tmp_path):
    nested = b"\n\rinner 1/2\x1b[A\n\n\rinnermost\x1b[A\x1b[A\n\r" + b" " * 200 + b"\x1b[A"
    (tmp_path / "output.log").write_bytes(b"first\n\router 5%" + nested + b"Dice 0.5\n" + nested + b"last\n")
    (log := OutputLines(tmp_path / "output.log")).poll()
    assert log.lines == ["first", "Dice 0.5", "last"]


@given(st.lists(st.sampled_from([b"a", b"bc\n", b"\rd", b"\n\n", b"e\nf"]), max_size=12), st.integers(0, 12))
def test_each_line_has_the_time_of_the_write_that_ended_it(writes, read_after):
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(log_writer, "time") as clock:
        stamps, path, timed = Stamps(), Path(folder, "output.log"), []
        log, tail = log_writer.RotatingLog(path, stamps.sink), OutputTail(path)
        for number, data in enumerate(writes):
            clock.time.return_value = number
            log.write(data)
            timed += tail.timed(stamps) if number == read_after else []
        times = [t for t, _, whole in timed + tail.timed(stamps) if whole]
    assert times == [number for number, data in enumerate(writes) for _ in range(data.count(b"\n"))]
