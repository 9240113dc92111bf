"""The footer: the keys that work now, each of which can be clicked. Help and quit always fit.

Textual's own `Footer` rebuilds a widget for each key whenever the focus moves, which triples the cost of changing tab.
"""

from __future__ import annotations

from typing import Any

from textual.binding import ActiveBinding, Binding
from textual.screen import Screen

from segtui.tui.text.styled import Line, clickable, ink, spread, width_of
from segtui.tui.text.styles import ACCENT, BOLD, MUTED
from segtui.tui.widgets.panel import Panel

ALWAYS = ("app.help", "app.quit")
# The first to give way in a narrow terminal. The help and the palette still list them.
LESSER = (
    *("log_scale", "smooth", "screen.choose_metric", "step_preview(-1)", "stacks", "again", "screen.again"),
    *("cursor(-1)", "screen.next_axis", "screen.export", "screen.delete", "app.top", "copy", "choose"),
)


def working_keys(screen: Screen[Any]) -> list[ActiveBinding]:
    """Textual asks the topmost screen whether a `screen.` action applies, and the palette or a dialog says yes."""
    return [
        active
        for active in screen.active_bindings.values()
        if not (action := active.binding.action).startswith("screen.")
        or screen.check_action(action.removeprefix("screen.").partition("(")[0], ())
    ]


class KeyBar(Panel):
    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def _entry(self, binding: Binding) -> Line:
        key = binding.key_display or self.app.get_key_display(binding)
        entry = [ink(f" {key} ", ACCENT + BOLD), ink(f"{binding.description} ", MUTED)]
        return clickable(entry, f"app.simulate_key({binding.key!r})")

    def draw(self, width: int, height: int) -> list[Line]:
        shown: dict[str, Binding] = {}
        for active in working_keys(self.screen):
            if active.binding.show and active.binding.description:
                shown.setdefault(active.binding.action, active.binding)
        right = [segment for action in ALWAYS if action in shown for segment in self._entry(shown.pop(action))]
        entries = {action: self._entry(binding) for action, binding in shown.items()}
        for action in [*LESSER, *reversed(entries)]:
            if sum(map(width_of, [right, *entries.values()])) >= width:
                entries.pop(action, None)
        return [spread([segment for entry in entries.values() for segment in entry], right, width)]
