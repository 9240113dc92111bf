"""Keeps pictures on the terminal, over cells that Textual leaves blank."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import random
from collections import deque
from collections.abc import Iterable, Sequence

from textual.geometry import Region

from segtui.tui.graphics.encoding import Tile
from segtui.tui.graphics.patches import MOST_PATCHES
from segtui.tui.graphics.support import LAST_REPLY, Support, find_support
from segtui.tui.graphics.tmux import Pane, passed_through, this_pane
from segtui.tui.terminal.textual_internals import CellDiffApp

PATIENCE_S = 3.0
_KITTY_CHUNK = 4096
_REMEMBERED = 2 * MOST_PATCHES


class Canvas:
    def __init__(self, terminal: CellDiffApp) -> None:
        self.support = Support(why_not="The terminal has not answered yet.")
        self._terminal = terminal
        self._pane: Pane | None = None
        self._shown: dict[Tile, int] = {}  # and kitty's number for each
        self._numbers = itertools.count(random.randrange(100, 1 << 30))  # other programs share them
        self._lately: deque[int] = deque(maxlen=_REMEMBERED)  # numbers that were drawn, and may not have been deleted
        self._asked = False

    @property
    def in_view(self) -> bool:
        return not (self.support.through_tmux and self._pane and not self._pane.visible)

    def ask_again(self) -> None:
        self._asked = False

    async def follow_terminal(self) -> None:
        """To be called often: under tmux the pane may move or be hidden, or be attached to another terminal."""
        before, pane = self._pane, await asyncio.to_thread(this_pane)
        if pane != before:
            self.show([])
            self._pane = pane
        if pane and not pane.visible:
            self._delete_past_tmux(pane)
            return
        if not self._asked or (pane and before and _client(pane) != _client(before)):
            self._asked = True
            support = await find_support(self._ask, pane, os.environ)
            if support != self.support:
                self.show([])
                self.support = support

    def show(self, tiles: Sequence[Tile], painted: Sequence[Region] = ()) -> None:
        """Shows only these tiles, the later over the earlier. Text that was just `painted` over one has erased it."""
        kept, erased = {}, list(painted)
        for tile in tiles:
            if tile in self._shown and not _under(tile, erased):
                kept[tile] = self._shown[tile]
            else:
                erased.append(_region(tile))
        gone = {tile: number for tile, number in self._shown.items() if tile not in kept}
        if self.support.protocol == "sixel" and gone and _cells(gone) - _cells(tiles):
            self._shown = {}
            self._terminal.action_repaint()  # only text erases sixel; once that is painted, this is called again
            return
        self._shown = kept | {tile: next(self._numbers) for tile in tiles if tile not in kept}
        for tile in tiles:
            if tile not in kept:
                self._draw(tile, self._shown[tile])
        if self.support.protocol == "kitty" and gone:
            self._send(_deletions(gone.values()))

    def _draw(self, tile: Tile, number: int) -> None:
        drawing = tile.data
        if self.support.protocol == "kitty":
            for start in range(0, len(tile.data), _KITTY_CHUNK):
                keys = f"a=t,f=100,i={number}," * (start == 0) + f"m={int(start + _KITTY_CHUNK < len(tile.data))}"
                self._send(_kitty(keys, tile.data[start : start + _KITTY_CHUNK]))
            self._lately.append(number)
            drawing = _kitty(f"a=p,i={number},c={tile.columns},r={tile.rows},C=1")
        top, left = (self._pane.top, self._pane.left) if self._pane and self.support.through_tmux else (0, 0)
        self._send(f"\x1b7\x1b[{top + tile.row + 1};{left + tile.column + 1}H{drawing}\x1b8")

    def _delete_past_tmux(self, pane: Pane) -> None:
        """tmux passes nothing on from a pane that is out of sight, and the pictures would lie over the next window.

        Only then may its terminal be written to: at other times this could land in the middle of a picture.
        """
        if self._lately:
            pane.write_past_tmux(_deletions(self._lately))
        self._lately.clear()

    def _send(self, text: str) -> None:
        self._terminal.send(passed_through(text) if self.support.through_tmux else text)

    async def _ask(self, questions: str) -> str:
        loop, answered, replies = asyncio.get_running_loop(), asyncio.Event(), []

        def hear(reply: str) -> None:
            replies.append(reply)
            if LAST_REPLY.match(reply):
                with contextlib.suppress(RuntimeError):  # the dashboard has ended
                    loop.call_soon_threadsafe(answered.set)

        self._terminal.replies.listener = hear  # it stays, so that a late reply is not taken for keys either
        self._terminal.send(questions)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(answered.wait(), PATIENCE_S)
        self._terminal.action_repaint()  # some terminals print a question that they don't know
        return "".join(replies)


def _client(pane: Pane) -> tuple[object, ...]:
    return pane.terminal, pane.attached, pane.passthrough


def _region(tile: Tile) -> Region:
    return Region(tile.column, tile.row, tile.columns, tile.rows)


def _cells(tiles: Iterable[Tile]) -> set[tuple[int, int]]:
    return {cell for one in map(_region, tiles) for cell in itertools.product(one.column_range, one.line_range)}


def _under(tile: Tile, painted: Sequence[Region]) -> bool:
    return any(map(_region(tile).overlaps, painted))


def _deletions(numbers: Iterable[int]) -> str:
    return "".join(_kitty(f"a=d,d=I,i={number}") for number in numbers)


def _kitty(keys: str, payload: str = "") -> str:
    return f"\x1b_G{keys},q=2;{payload}\x1b\\"
