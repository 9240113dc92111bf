"""Sets up a run, checking each option as it is typed. It gives the folder of the run that it starts."""

from __future__ import annotations

import asyncio
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen

from segtui.config.presets import list_presets, normal_key, user_folder
from segtui.errors import SegtuiError
from segtui.launch import availability, queue
from segtui.launch.start import start_run
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import Spec
from segtui.system import machine
from segtui.tui.content.banner import heading, shortened
from segtui.tui.screens.dialogs import KeyDialog, TextDialog, may_replace
from segtui.tui.state.form_values import FormValues, preset_path
from segtui.tui.text.styled import Line, boxed, clickable, cut, gap, hanging, ink, wrap
from segtui.tui.text.styles import BAD, BOLD, GOOD, MUTED
from segtui.tui.widgets.fields import FieldRow
from segtui.tui.widgets.keys import KeyBar
from segtui.tui.widgets.text import TextPanel
from segtui.units import some_names

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

HELP_LINES = 2
LONGEST_LABEL = 22


class Fields(VerticalScroll, can_focus=False, inherit_bindings=False):
    """The arrow keys move between its rows, and it scrolls after them."""

    def on_resize(self) -> None:
        self.follow_focus()

    def follow_focus(self) -> None:
        """A problem or a longer command line takes room, and may push the field that is being edited out."""
        for row in self.query(FieldRow):
            if row.editor is self.screen.focused:
                self.call_after_refresh(row.scroll_visible, animate=False)


class FormScreen(Screen[RunFolder | None]):
    app: Dashboard
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,ctrl+r", "run", "run", key_display="enter", priority=True, tooltip="Start this run"),
        # With priority, these are carried out before the next key is sent to the field that has the focus.
        Binding("down", "app.focus_next", "field", key_display="↑ ↓", priority=True),
        Binding("up", "app.focus_previous", show=False, priority=True),
        Binding("ctrl+s", "save", "save preset", tooltip="Keep these options under a name"),
        Binding("ctrl+y", "copy", "copy command", tooltip="Copy the command line that does the same"),
        Binding("escape", "dismiss(None)", "back", tooltip="Leave without starting anything"),
    ]

    def __init__(self, form: FormValues) -> None:
        super().__init__()
        self.form = form
        devices, width = machine.devices(), min(max(len(field.name) for field in form.fields), LONGEST_LABEL)
        self.rows = [FieldRow(field, form.texts[field.key], devices, width) for field in form.fields]
        self.fields, self.below = Fields(*self.rows), TextPanel()
        self.fields.border_title = "Options"
        self.problems: dict[str, str] = {}
        self._missing_device = cache(availability.missing_device)
        self._starting = False

    def compose(self) -> ComposeResult:
        yield TextPanel(self._heading)
        yield from (self.fields, self.below, KeyBar())

    def on_mount(self) -> None:
        self._validate()
        self._focus_problem()
        self.watch(self.fields, "virtual_size", self.fields.follow_focus)

    def _heading(self, width: int) -> list[Line]:
        form = self.form
        about = shortened(wrap(form.base.description or form.workload.summary, width - 2, MUTED), 2, width - 2)
        return [
            heading(form.base.name, ["new run", form.workload.name], [], width),
            *([gap(1), *line] for line in about),
        ]

    def _validate(self) -> None:
        self.problems = self.form.problems()
        self._mark()

    def _mark(self) -> None:
        changes, problems = self.form.changes(), dict(self.problems)
        # Only a warning: torch may find a device that we can't see, and Slurm's nodes have other devices.
        if (reason := self._missing_device(self.form.texts["device"])) and self.form.texts.get("slurm") != "true":
            problems.setdefault("device", f"Not available here: {reason}.")
        for row in self.rows:
            row.mark(row.editor is self.focused, row.field.key in changes, problems.get(row.field.key, ""))
        self.below.show(self._help_and_command)

    def _focus_problem(self) -> None:
        """A problem of several fields begins with the name of the usual one, as in "data is needed"."""
        named = self.problems.get("", "").partition(" ")[0]
        wrong = (row for row in self.rows if row.field.key in self.problems or row.field.name == named)
        self.set_focus(next(wrong, self.rows[0]).editor)

    def _help_and_command(self, width: int) -> list[Line]:
        field = next((row.field for row in self.rows if row.editor is self.focused), self.rows[0].field)
        text = field.help + " Tab completes a path." * (field.kind == "path")
        most = HELP_LINES + (width < 110)
        lines = shortened(hanging([ink(f" {field.name}  ", BOLD)], text, width - 1, MUTED), most, width)
        lines += [[]] * (most - len(lines))
        command = self.form.command_line() or "Save it as a preset to run it from the command line."
        body = shortened(wrap(command, width - 4), 4, width - 4)
        if general := self.problems.get(""):
            body += shortened(hanging([ink("✗ ", BAD)], general, width - 4, BAD), 4, width - 4)
        state = clickable([ink("✓ enter runs it", GOOD + BOLD)], "screen.run")
        if self.problems:
            state = [ink(f"✗ {len(self.problems)} to fix", BAD)]
        title = [ink("Command line", BOLD)]
        return [*(cut(line, width) for line in lines), *boxed(body, width, len(body) + 2, title, corner=state)]

    def _take_texts(self) -> None:
        if (texts := {row.field.key: row.text for row in self.rows}) != self.form.texts:
            self.form.texts = texts
            self._validate()

    def on_input_changed(self) -> None:
        self._take_texts()

    def on_choice_changed(self) -> None:
        self._take_texts()

    def on_descendant_focus(self) -> None:
        self._mark()
        self.fields.follow_focus()

    def _ready(self) -> bool:
        self._take_texts()  # what was typed last may not have been reported yet
        self._validate()
        if self.problems:
            self._focus_problem()
        return not self.problems

    def _checked_spec(self) -> Spec:
        spec = self.form.spec()
        availability.require_device(spec)
        return spec

    @work
    async def action_run(self) -> None:
        if self._starting or not self._ready():
            return
        self._starting = True
        try:
            spec, queued = await asyncio.to_thread(self._checked_spec), False
            if spec.slurm is None and (busy := await asyncio.to_thread(queue.ahead_of, spec)):
                named = some_names([result["id"] for result in busy], 3)
                question = f"This device is in use by {named}. Two runs at once spoil the timings of both."
                choices = {"y": "queue this run", "r": "run it now"}
                if (answer := await KeyDialog("The device is busy", question, choices).ask()) is None:
                    return
                queued = answer == "y"
            self.dismiss(await asyncio.to_thread(lambda: queue.start_queued(spec) if queued else start_run(spec)))
        except (SegtuiError, OSError) as error:
            self.problems = {"": str(error)}
            self._mark()
        finally:
            self._starting = False

    @work
    async def action_save(self) -> None:
        if not self._ready():
            return
        hint = "A name, for your own presets, or a path that ends in .toml."
        if (name := await TextDialog("Save as a preset", hint, f"my-{self.form.base.name}", preset_path).ask()) is None:
            return
        taken = os.path.isfile(path := preset_path(name))  # noqa: PTH113 (this one never raises)
        if await (may_replace(path) if taken else self._may_share_name(path)):
            with self.app.reporting_errors():
                self.form.save(path, overwrite=taken)
                self.app.tell(f"Saved {path}")

    async def _may_share_name(self, path: Path) -> bool:
        """Of two presets with one name, only one can be found by it."""
        same = (other for name, other in list_presets().items() if normal_key(name) == normal_key(path.stem))
        if path.parent != user_folder() or (other := next(same, None)) is None:
            return True
        question = f"{other} has that name, and would hide this preset in this folder."
        if other.parent != Path.cwd() / "presets":
            question = f"There is a preset called {other.stem} already, and this one would hide it."
        return await KeyDialog("The name is taken", question, {"y": "save it"}).ask() is not None

    def action_copy(self) -> None:
        if command := self.form.command_line():
            self.app.copy_to_clipboard(command)
            self.app.tell("Copied, if your terminal allows it (OSC 52).")
