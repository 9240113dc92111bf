"""What the history and the screens of runs share: a feed, and the things that can be done to a run."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from textual import work
from textual.binding import Binding
from textual.screen import Screen

from segtui.errors import InputError
from segtui.record.state.run import LIVE
from segtui.record.storage.folder import RunFolder
from segtui.tui.state.feed import Feed

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

Snapshot = TypeVar("Snapshot")

RESUMABLE = ("failed", "stopped", "lost", "unavailable")


def _arguments(typed: str) -> list[str]:
    try:
        words = shlex.split(typed)
    except ValueError:
        raise InputError("A quote is not closed.") from None
    if not words:
        raise InputError("Type the arguments, or press esc.")
    return words


class FedScreen(Screen[None], Generic[Snapshot]):
    """It reads only while it is the screen on top."""

    app: Dashboard
    RUN_KEYS: ClassVar[list[Binding]] = [
        Binding("x", "stop", "stop", tooltip="Stop this run"),
        Binding("r", "resume", "resume", tooltip="Continue this run from where it ended"),
        Binding("e", "export", "export", tooltip="Save a report, a picture or the figures"),
        Binding("a", "again", "again", tooltip="Run it again with changes"),
    ]

    def __init__(self, read: Callable[[], Snapshot | None]) -> None:
        super().__init__()
        self.feed = Feed(read, self)
        self._offered: object = None

    def show(self, snapshot: Snapshot) -> None:
        raise NotImplementedError

    def target(self) -> tuple[RunFolder, str] | None:
        """The run that the keys act on, and its status."""
        return None

    def on_mount(self) -> None:
        self.feed.start()
        self.update()

    def on_screen_suspend(self) -> None:
        self.feed.pause()

    def on_screen_resume(self) -> None:
        self.feed.resume()

    def on_feed_updated(self) -> None:
        self.update()

    def update(self) -> None:
        if self.feed.latest is not None:
            self.show(self.feed.latest)
        if (offered := self.target()) != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        status = target[1] if (target := self.target()) else None
        offered = {"stop": status in LIVE, "resume": status in RESUMABLE, "again": status not in (None, "deleted")}
        return offered.get(action, True)

    async def attempt(self, action: Callable[..., object], *arguments: object) -> None:
        """Do something to a run, and show what came of it or say why it failed."""
        with self.app.reporting_errors():
            await asyncio.to_thread(action, *arguments)
        self.feed.wake()

    @work
    async def action_stop(self) -> None:
        from segtui.launch import control
        from segtui.tui.screens.dialogs import KeyDialog

        if target := self.target():
            question = f"Stop {target[0].id}? What it has recorded is kept."
            if await KeyDialog("Stop", question, {"y": "stop it"}).ask():
                await self.attempt(control.stop, target[0], False)

    @work(exclusive=True, group="resume")
    async def action_resume(self) -> None:
        from segtui.launch import control
        from segtui.launch.resumption import plan_resume

        if not (target := self.target()):
            return
        with self.app.reporting_errors():
            plan = await asyncio.to_thread(plan_resume, target[0])
            arguments = await self._ask_to_restart(plan.risk, plan.takes_arguments) if plan.risk else []
            if arguments is not None:
                await asyncio.to_thread(control.resume, target[0], arguments=arguments)
                self.app.watched.append(target[0])
                if plan.remark:
                    self.app.tell(plan.remark)
        self.feed.wake()

    async def _ask_to_restart(self, risk: str, takes_arguments: bool) -> list[str] | None:
        """The arguments to add to the command, or None if it is not to start."""
        from segtui.tui.screens.dialogs import KeyDialog, TextDialog

        choices = {"a": "add its resume arguments"} if takes_arguments else {}
        answer = await KeyDialog("Resume", risk, choices | {"y": "start it as it is"}).ask()
        if answer != "a":
            return [] if answer else None
        hint = "What makes your script go on from its checkpoint, such as --resume last.pt"
        typed = await TextDialog("Resume arguments", hint, check=_arguments).ask()
        return None if typed is None else _arguments(typed)

    def action_again(self) -> None:
        from segtui.tui.state.form_values import FormValues

        if target := self.target():
            self.app.open_form(lambda: FormValues.of_run(target[0]))
