"""The rows of the form: a label, something to edit with, what is wrong with the value, and its help."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.geometry import Size
from textual.message import Message
from textual.widgets import Input

from segtui.record.storage.output import clean
from segtui.system.machine import Device, auto_device
from segtui.tui.state.form_values import Field
from segtui.tui.text.styled import Line, clickable, cut, fit, flowed, gap, hanging, ink
from segtui.tui.text.styles import ACCENT, BAD, BOLD, MUTED, PLAIN, WARN
from segtui.tui.widgets.panel import Panel
from segtui.tui.widgets.path_completion import PathSuggester, complete_path
from segtui.tui.widgets.text import TextPanel
from segtui.units import format_bytes


class TextField(Input):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", show=False)]

    def action_complete(self) -> None:
        """As in a shell. With nothing to complete, it moves on."""
        partial = self.suggester and self.value and not self.value.endswith("/")
        if partial and (whole := complete_path(self.value)) and whole != self.value:
            self.value = whole
            self.action_end()
        else:
            self.screen.focus_next()


class Choice(Panel, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,space", "step(1)", "choose", key_display="← →"),
        Binding("left", "step(-1)", show=False),
    ]

    class Changed(Message):
        """Another choice has been made."""

    def __init__(self, choices: Sequence[str], value: str) -> None:
        super().__init__()
        self.choices, self.value = list(dict.fromkeys([*choices, value])), value

    def option(self, index: int) -> Line:
        text = self.choices[index] or "not set"
        if self.choices[index] == self.value:
            line = [ink(f"● {text}", ACCENT + BOLD if self.has_focus else PLAIN)]
        else:
            line = [ink(f"○ {text}", MUTED)]
        return clickable(line, f"choose({index})")

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.draw(width, 0))

    def draw(self, width: int, height: int) -> list[Line]:
        return flowed(map(self.option, range(len(self.choices))), width)

    def action_step(self, step: int) -> None:
        self.action_choose((self.choices.index(self.value) + step) % len(self.choices))

    def action_choose(self, index: int) -> None:
        self.value = self.choices[index]
        self.redraw()
        self.post_message(self.Changed())


class DevicePicker(Choice):
    def __init__(self, devices: Sequence[Device], value: str) -> None:
        super().__init__(["auto", *(device.name for device in devices)], value)
        self._devices = {device.name: device for device in devices}

    def _about(self, name: str) -> Line:
        if (device := self._devices.get(name)) is None:
            return [ink(f"likely {auto_device(list(self._devices.values()))}" if name == "auto" else "", MUTED)]
        if not device.available:
            return [ink(f"✗ {device.reason}", MUTED)]
        free = f"{format_bytes(device.free_bytes)} free of {format_bytes(device.total_bytes)}"
        return [ink("free memory n/a" if device.free_bytes is None else free), ink(f"  {device.label}", MUTED)]

    def draw(self, width: int, height: int) -> list[Line]:
        rows = (fit(self.option(index), 10) + self._about(name) for index, name in enumerate(self.choices))
        return [cut(row, width) for row in rows]


class FieldRow(Horizontal):
    def __init__(self, field: Field, text: str, devices: Sequence[Device], label_width: int) -> None:
        super().__init__(classes="device" if field.kind == "device" else "")
        self.field = field
        self.label, self.problem = TextPanel(), TextPanel()
        self.label.styles.width = label_width + 5
        self._state = (False, False, "")
        self.editor: Choice | TextField
        if field.kind == "device":
            self.editor = DevicePicker(devices, text)
        elif field.choices:
            self.editor = Choice(field.choices, text)
        else:
            hint = "needed" if field.required else "not set" if field.clearable else field.preset_text
            suggester = PathSuggester() if field.kind == "path" else None
            self.editor = TextField(clean(text), clean(hint), suggester=suggester, compact=True, select_on_focus=True)
            self.editor.cursor_blink = False
        self._given = (self.editor.value, text)
        self.label.show(self._label)

    @property
    def text(self) -> str:
        """A value with characters that can't be shown keeps them until it is edited."""
        return self._given[1] if self.editor.value == self._given[0] else self.editor.value

    def compose(self) -> ComposeResult:
        yield self.label
        yield Vertical(self.editor, self.problem)
        if self.field.kind != "device":
            yield TextPanel(lambda width: [cut([gap(2), ink(self.field.help, MUTED)], width)]).add_class("hint")

    def _label(self, width: int) -> list[Line]:
        focused, changed, problem = self._state
        style = BAD if problem else ACCENT if focused else PLAIN
        name = ink(self.field.name, style + BOLD if focused else style)
        return [[ink("▸ " if focused else "  ", ACCENT), name, ink(" *" * changed, WARN)]]

    def mark(self, focused: bool, changed: bool, problem: str) -> None:
        if (focused, changed, problem) != self._state:
            self._state = (focused, changed, problem)
            self.label.show(self._label)
            self.problem.show(lambda width: hanging([ink("✗ ", BAD)], problem, width, BAD) if problem else [])
