"""The application: its screens, its themes, and its life in a terminal that may vanish."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import shlex
import signal
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.filter import LineFilter
from textual.screen import Screen

from segtui.errors import SegtuiError
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.record.storage.output import clean
from segtui.tui.announcer import start_announcing
from segtui.tui.state.feed import FeedFailed
from segtui.tui.terminal.capabilities import DARK, LIGHT, TERMINAL, Capabilities, CapabilityFilter, themes
from segtui.tui.terminal.textual_internals import CellDiffApp
from segtui.tui.widgets.keys import working_keys

if TYPE_CHECKING:
    from segtui.tui.state.form_values import FormValues

HANG_UP_CHECK_S = 0.25


def screen_of(folders: Sequence[RunFolder]) -> Screen[None]:
    if len(folders) == 1 and not folders[0].spec().is_sweep:
        from segtui.tui.screens.run import RunScreen

        return RunScreen(folders[0])
    from segtui.tui.screens.compare import CompareScreen

    return CompareScreen(folders)


class Dashboard(CellDiffApp):
    TITLE = "segtui"
    CSS_PATH = "app.tcss"
    ALLOW_SELECT = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (110, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "short"), (30, "tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "app.help", "help", key_display="?", tooltip="Show every key"),
        Binding("f1", "app.help", "help", tooltip="Show every key"),  # for where a field would take the question mark
        Binding("q", "app.quit", "quit", tooltip="Leave the dashboard. Runs go on"),
        Binding("T", "app.top", "machine", show=False, tooltip="The GPUs, CPU, RAM and disks, and who holds them"),
        Binding("ctrl+c", "app.quit", show=False, priority=True),
        Binding("ctrl+l", "repaint", show=False),
    ]

    def __init__(
        self,
        folders: Sequence[RunFolder] = (),
        capabilities: Capabilities | None = None,
        page: str = "charts",
        announce: bool = False,
        screen: Callable[[], Screen[None]] | None = None,
    ) -> None:
        """With no runs, it opens `screen`, or for the page `top` the machine. `announce` tells of runs that end."""
        self._first_page, self._first_screen = page, screen
        self.labels: Path | None = None  # the folder that a review's labels last went to
        self.capabilities = capabilities or Capabilities.detect()
        self._filters_by_theme: dict[tuple[bool, bool], list[LineFilter]] = {}
        super().__init__()
        self.no_color = not self.capabilities.colours
        self.animation_level = "none"
        self.watched = list(folders)  # to tell, on quitting, how to come back to them
        self._announce = announce
        self._first = list(dict.fromkeys(folders))
        for theme in themes():
            self.register_theme(theme)
        self.theme = self.capabilities.theme

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return {"muted": "#8d93a1"}

    def get_line_filters(self) -> Sequence[LineFilter]:
        dark, native = kind = (self.current_theme.dark, self.native_ansi_color)
        if kind not in self._filters_by_theme:
            self._filters_by_theme[kind] = [CapabilityFilter(self.capabilities, dark=dark, native=native)]
        return self._filters_by_theme[kind]

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.action_repaint())
        if self._first_screen:
            self.push_screen(self._first_screen())
        elif not self._first:
            self.action_top() if self._first_page == "top" else self.action_home()
        elif (screen := self.open_runs(self._first)) and self._first_page != "charts":
            screen.call_later(screen.run_action, f"page({self._first_page!r})")

    def on_ready(self) -> None:
        if self._announce:
            start_announcing(self)
        if not self.is_headless:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
            gc.freeze()  # what start-up made stays, and need not be walked by every collection
            gc.enable()

    def on_resize(self) -> None:
        self.action_repaint()

    def on_feed_failed(self, message: FeedFailed) -> None:
        self.complain(message.error)

    def tell(self, text: str) -> None:
        self.notify(clean(text), markup=False)

    def complain(self, error: Exception) -> None:
        text = str(error) if isinstance(error, SegtuiError | OSError) else f"{type(error).__name__}: {error}"
        self.notify(clean(text), title="That did not work", severity="error", timeout=12, markup=False)

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Bad input or a failing disk ends the block with a notice, and the dashboard goes on."""
        try:
            yield
        except (SegtuiError, OSError) as error:
            self.complain(error)

    def open_runs(self, folders: Sequence[RunFolder]) -> Screen[None] | None:
        with self.reporting_errors():
            self.push_screen(screen := screen_of(folders))
            self.watched += folders
            return screen
        return None

    def open_form(self, form: Callable[[], FormValues]) -> None:
        from segtui.tui.screens.form import FormScreen

        def watch(folder: RunFolder | None) -> None:
            if folder:
                self.open_runs([folder])

        with self.reporting_errors():
            self.push_screen(FormScreen(form()), watch)

    def action_go_back(self) -> None:
        self.pop_screen() if len(self.screen_stack) > 2 else self.action_home()

    def action_home(self) -> None:
        from segtui.tui.screens.home import HomeScreen

        while len(self.screen_stack) > 1 and not isinstance(self.screen, HomeScreen):
            self.pop_screen()
        if not isinstance(self.screen, HomeScreen):
            self.push_screen(HomeScreen())

    def action_top(self) -> None:
        from segtui.tui.screens.top import TopScreen

        if not isinstance(self.screen, TopScreen):
            self.push_screen(TopScreen())

    def action_help(self) -> None:
        from segtui.tui.screens.help import Help

        self.push_screen(Help())

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """What the keys of this screen do, by name."""
        footer_first = sorted(working_keys(screen), key=lambda item: not item.binding.show)
        keys = {item.binding.action.removeprefix("app."): item for item in reversed(footer_first)}
        for node, binding, _, tooltip in keys.values():
            if tooltip and binding.action != "command_palette":
                name = f"{binding.description.capitalize()} ({binding.key_display or self.get_key_display(binding)})"
                yield SystemCommand(name.replace("[ ]", "brackets"), tooltip, _caller(node, binding.action))
        for name in getattr(screen, "pages", ()):
            yield SystemCommand(f"Show {name}", "Go to that tab", _caller(screen, f"page({name!r})"))
        yield SystemCommand("Home", "The presets and the history", self.action_home)
        for title, theme in (("Dark theme", DARK), ("Light theme", LIGHT), ("Terminal's colours", TERMINAL)):
            if theme != self.theme and self.capabilities.colours >= 256:
                yield SystemCommand(title, "For now: SEGTUI_THEME sets it for good", _caller(self, f"use({theme!r})"))

    def action_use(self, theme: str) -> None:
        self.theme = theme


def _caller(node: Any, action: str) -> Callable[[], Any]:
    return lambda: node.call_later(node.run_action, action)


def _exit_with_terminal() -> None:
    """Textual reads a dead terminal in a busy loop. SIGHUP is not enough: it may be ignored, or never sent."""
    with contextlib.suppress(termios.error):
        while termios.tcgetattr(0):
            time.sleep(HANG_UP_CHECK_S)
    os._exit(128 + signal.SIGHUP)


def farewell(watched: Sequence[RunFolder]) -> str:
    lines, last = [], None
    for folder in dict.fromkeys(watched):
        with contextlib.suppress(SegtuiError):  # it has been deleted
            state = read_run(folder)
            name = shlex.quote(folder.id if folder.path.parent == runs_folder() else str(folder.path))
            last = f"{folder.id}: {state.status}. To come back: segtui attach {name}"
            if state.live:
                lines += [f"{folder.id} goes on without the dashboard."]
                lines += [f"  to come back: segtui attach {name}", f"  to stop it:   segtui stop {name}"]
    return clean("\n".join(lines) or last or "To come back: segtui")


def run_dashboard(
    folder: RunFolder | None = None,
    *,
    launched: bool = False,
    page: str = "charts",
    screen: Callable[[], Screen[None]] | None = None,
) -> None:
    """The dashboard on one run or, with None, on the presets and the history. `launched` says that the run is new."""
    if folder:
        folder.spec()  # a damaged run is a plain error, before the screen is taken over
    gc.disable()  # until the first screen is up
    app = Dashboard([folder] if folder else [], page=page, announce=True, screen=screen)
    if launched:
        app.call_later(app.tell, "q leaves the dashboard, and the run goes on.")
    if os.isatty(0):
        threading.Thread(target=_exit_with_terminal, name="segtui-hang-up", daemon=True).start()
    try:
        app.run()
    finally:
        gc.enable()
    if app.watched or page not in ("top", "label"):
        print(farewell(app.watched), file=sys.stderr)
    if app.return_code:
        raise SegtuiError("The dashboard failed, as shown above. Runs are not affected.")
