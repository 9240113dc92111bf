"""What screens and widgets may ask of the application, so that they need not import it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from textual.dom import DOMNode
from textual.screen import Screen

from segtui.errors import SegtuiError
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.output import clean
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.terminal.textual_internals import CellDiffApp

if TYPE_CHECKING:
    from segtui.tui.state.form_values import FormValues


class Host(CellDiffApp):
    """`Dashboard` adds the ways from one screen to another."""

    capabilities: Capabilities
    watched: list[RunFolder]  # to tell, on quitting, how to come back to them

    def tell(self, text: str) -> None:
        self.notify(clean(text), markup=False)

    def complain(self, error: Exception) -> None:
        text = str(error) if isinstance(error, SegtuiError | OSError) else f"{type(error).__name__}: {error}"
        self.notify(clean(text), title="That did not work", severity="error", timeout=12, markup=False)

    def open_runs(self, folders: Sequence[RunFolder]) -> Screen[None] | None:
        raise NotImplementedError

    def open_form(self, form: Callable[[], FormValues]) -> None:
        raise NotImplementedError

    def go_back(self) -> None:
        raise NotImplementedError


def host_of(node: DOMNode) -> Host:
    return cast(Host, node.app)
