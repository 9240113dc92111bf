"""Real pixels: what the terminal is asked, and what it is sent."""

import base64
import io
import os
import re
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.dashboard import SEGTUI, Terminal
from segtui.tui.graphics import canvas
from segtui.tui.graphics.encoding import encode, sixel
from segtui.tui.graphics.patches import Patched
from segtui.tui.graphics.support import Support, find_support
from segtui.tui.graphics.tmux import parse_pane
from segtui.tui.terminal.replies import Replies
from tests.tui.reviewed import reviewed_run

# The replies of terminals with each kind of graphics, and of tmux to a question about its pane.
KITTY = "\x1b[6;17;8t\x1b_Gi=31;OK\x1b\\\x1b[?62;c"
SIXEL = "\x1b[6;16;8t\x1b[?1;0;256S\x1b[?63;1;2;4;6;9;15;16;22;28c"
PLAIN = "\x1b[?64;1;2;6;9;15;22c"
PANE = parse_pane("0|41|on|top|on|RGB,title|/dev/pts/9|1700000000|1|0|1|0")


def decoded(text):
    """The palette index of each pixel of a sixel sequence."""
    width, height = map(int, re.search(r'"1;1;(\d+);(\d+)', text).groups())
    body = re.sub(r'^\x1bP[\d;]*q"[\d;]+|#\d+;2;\d+;\d+;\d+|\x1b\\$', "", text)
    pixels, top, x, colour = np.full((height + 6, width), -1), 0, 0, None
    for number, count, character in re.findall(r"#(\d+)|(?:!(\d+))?([?-~$-])", body):
        if number:
            colour = int(number)
        elif character in "$-":
            top, x = top + 6 * (character == "-"), 0
        else:
            rows = [top + bit for bit in range(6) if (ord(character) - 63) >> bit & 1]
            pixels[rows, x : (x := x + int(count or 1))] = colour
    assert (pixels[height:] == -1).all()
    return pixels[:height]


@settings(max_examples=30)
@given(st.integers(1, 20), st.integers(1, 40), st.sampled_from([1, 2, 256]), st.integers(0, 99))
def test_sixel_decodes_to_the_same_pixels(height, width, colours, seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(colours, size=(height, width), dtype=np.uint8)
    np.testing.assert_array_equal(decoded(sixel(pixels, random.integers(256, size=(256, 3)))), pixels)


def test_a_large_sixel_picture_is_cut_into_tiles_that_cover_it():
    tiles = encode(Image.new("RGB", (1200, 400), "red"), 3, 5, Support("sixel"))
    places = [(tile.column, tile.row, tile.columns, tile.rows) for tile in tiles]
    assert places == [(3, 5, 96, 18), (99, 5, 24, 18), (3, 23, 96, 2), (99, 23, 24, 2)]


@pytest.mark.parametrize(
    ("replies", "pane", "environ", "expected"),
    [
        (KITTY, None, {}, Support("kitty", (8, 17))),
        (SIXEL, None, {}, Support("sixel", (8, 16))),
        (KITTY, PANE, {"TERM": "tmux-256color"}, Support("kitty", (8, 17), through_tmux=True)),
        (PLAIN, None, {}, "neither kitty nor sixel"),
        ("", None, {}, "neither kitty nor sixel"),
        (KITTY, replace(PANE, passthrough=False), {}, "allow-passthrough on"),
        (KITTY, None, {"TERM": "screen"}, "do not get through"),
        (KITTY, None, {"SEGTUI_GRAPHICS": "blocks"}, "asks for no real pixels"),
        (KITTY, None, {"SEGTUI_GRAPHICS": "iterm"}, "none of auto"),
    ],
)
async def test_the_terminal_is_asked_what_it_can_draw(replies, pane, environ, expected):
    async def ask(questions):
        assert questions.startswith("\x1bPtmux;") == (pane is not None)
        return replies

    support = await find_support(ask, pane, environ)
    assert (
        support.protocol == "blocks" and expected in support.why_not if type(expected) is str else support == expected
    )


@pytest.mark.parametrize("reply", ["\x1b[6;17;8t", "\x1b_Gi=31;OK\x1b\\", "\x1b[?62;4c"])
def test_a_reply_that_arrives_in_two_parts_is_never_taken_for_keys(reply):
    for cut in range(3, len(reply)):
        replies, heard = Replies(), []
        replies.listener = heard.append
        assert replies.without("j" + reply[:cut]) + replies.without(reply[cut:] + "\x1b[A") == "j\x1b[A"
        assert heard == [reply]


def test_the_real_command_draws_once_the_terminal_has_answered_and_clears_up_when_it_quits(tmp_path, monkeypatch):
    monkeypatch.delenv("TMUX", raising=False)
    monkeypatch.setenv("SEGTUI_GRAPHICS", "kitty")  # so that a reply which is late on a busy machine does no harm
    with Terminal([*SEGTUI, "review", reviewed_run(tmp_path / "photos").id]) as terminal:
        terminal.wait_for("a=q")
        terminal.wait_for("a=p", key=KITTY)
        terminal.wait_for("a=d", key="q")


async def test_under_tmux_a_picture_is_placed_in_its_pane_and_leaves_with_it(monkeypatch, tmp_path):
    (device := tmp_path / "terminal").touch()
    pane, terminal = replace(PANE, terminal=str(device)), Mock()
    terminal.send.side_effect = lambda text: "a=q" in text and terminal.replies.listener("\x1b_Gi=31;OK\x1b\\")
    monkeypatch.setattr(canvas, "this_pane", lambda: pane)
    monkeypatch.setattr(os, "environ", {})
    drawn = canvas.Canvas(terminal)
    await drawn.follow_terminal()
    terminal.send.reset_mock()
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8))
    drawn.show(encode(picture, 2, 3, drawn.support))
    sent = "".join(call.args[0] for call in terminal.send.call_args_list).replace("\x1b\x1b", "\x1b")
    received = base64.b64decode("".join(re.findall(r"m=[01],q=2;([^\x1b]*)", sent)))
    assert Image.open(io.BytesIO(received)).tobytes() == picture.tobytes()
    assert "\x1b[5;44H" in sent  # below the status line, and right of the other pane

    drawn.show(encode(picture, 2, 3, drawn.support))
    assert not device.read_text()  # it would land in the middle of what tmux is still sending
    pane = replace(pane, visible=False)
    await drawn.follow_terminal()
    assert device.read_text().count("a=d") == 2


@pytest.mark.parametrize("overlays", [True, False])
def test_a_small_change_is_sent_as_a_patch_where_the_terminal_keeps_what_is_beneath(overlays):
    support = Support("kitty", (4, 8), overlays=overlays)
    pixels = np.random.default_rng(0).integers(0, 2, (80, 80, 3), np.uint8) * 200 + 20
    first = Patched.of(Image.fromarray(pixels), (3, 2), support, None)
    shown = pixels.copy()
    pixels[9:30, 10], pixels[70, 77] = 0, 0
    second = Patched.of(Image.fromarray(pixels), (3, 2), support, first)
    for tile in second.tiles:
        part = np.asarray(Image.open(io.BytesIO(base64.b64decode(tile.data))).convert("RGB"))
        shown[(tile.row - 2) * 8 :, (tile.column - 3) * 4 :][: len(part), : part.shape[1]] = part
    assert np.array_equal(shown, pixels)
    assert sum(tile.columns * tile.rows for tile in second.tiles if tile not in first.tiles) == (4 if overlays else 200)
