"""The frame of labelling: its heading, its worker and its trainings."""

from __future__ import annotations

import asyncio
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from textual import work
from textual.app import ComposeResult
from textual.screen import Screen

from segtui.errors import SegtuiError
from segtui.labelling.items import Item
from segtui.labelling.messages import Doing, Trouble, Use
from segtui.labelling.session import Session
from segtui.record.storage.spec import Spec
from segtui.tui.label.link import Answered, Link, WorkerEnded
from segtui.tui.label.panels import heading, tool_line
from segtui.tui.label.training import Training
from segtui.tui.review.view import View
from segtui.tui.screens.label.page import LabelPage
from segtui.tui.text.styled import Line, ink, joined
from segtui.tui.text.styles import ACCENT, BAD, GOOD, MUTED, WARN
from segtui.tui.widgets.keys import KeyBar
from segtui.tui.widgets.text import TextPanel
from segtui.workloads.label.options import LabellingOptions

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

LOOK_S = 1.0
EARLIER_IMAGES = 24  # of earlier sittings, that the prediction learns from again


class LabelScreen(Screen[None]):
    app: Dashboard
    AUTO_FOCUS = "LabelViewer"
    page = "label"  # for the help

    def __init__(
        self, session: Session, options: LabellingOptions, spec: Spec, at: tuple[Item, View] | None = None
    ) -> None:
        super().__init__()
        self.link, self.training = Link(spec, self.post_message), Training(session, options, spec.device)
        self.heading, self.tools = TextPanel(id="heading"), TextPanel(id="tabs")
        self.labels = LabelPage(session, self.link, options.sam2 or "", self._show_status).add_class("page")
        folder, here = session.folder.path, Path.cwd()
        self._title = folder.relative_to(here) if here in folder.parents else folder
        self._session, self._at, self._doing, self._is_looking = session, at, "starting", False

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.tools, self.labels, KeyBar())

    def on_mount(self) -> None:
        if model := self.training.model:
            self.link.send(partial(Use, model))
        if self.link.is_open:
            self.link.start()
            threading.Thread(target=self._recall, name="segtui-recall", daemon=True).start()
        self.labels.go_to(*self._at or (next(self._session.next_items(), self._session.collection.items[0]), None))
        self.set_interval(LOOK_S, self._look)
        self._show_status()

    def on_unmount(self) -> None:
        self.link.close()

    def _recall(self) -> None:
        for lesson in self._session.earlier_lessons(EARLIER_IMAGES):
            self.link.send(partial(lambda order: order, lesson))

    def on_answered(self, message: Answered) -> None:
        if isinstance(answer := message.answer, Doing):
            self._doing = answer.text
            self._show_status()
        elif isinstance(answer, Trouble):
            self.labels.viewer.say(" ".join(answer.text.split()))
        else:
            self.labels.take(answer)

    def on_worker_ended(self, message: WorkerEnded) -> None:
        self.labels.viewer.say(" ".join(f"There is no worker, and so no new prediction. {message.why}".split()))
        self._show_status()

    @work(group="train")
    async def action_train(self) -> None:
        if self.training.run:
            self.app.open_runs([self.training.run])
        elif not self._is_looking:
            self._is_looking = True
            with self.app.reporting_errors():
                self.app.watched.append(await asyncio.to_thread(self.training.start))
            self._is_looking = False
            self._show_status()

    async def _look(self) -> None:
        if self.training.run:
            self._follow_training()
        self._show_status()

    @work(group="look", exclusive=True)
    async def _follow_training(self) -> None:
        try:
            if await asyncio.to_thread(self.training.look):
                self.link.send(partial(Use, self.training.model))
        except (SegtuiError, OSError) as error:
            self.app.complain(error)

    def _show_status(self) -> None:
        viewer = self.labels.viewer
        self.heading.show(partial(heading, self._title, joined(self._status())))
        self.tools.show(partial(tool_line, viewer.tool, viewer.brush, self._session.scheme.has_objects))

    def _status(self) -> list[Line]:
        editor, parts = self.labels.editor, list[Line]()
        if editor and editor.sheet.trouble:
            parts.append([ink("masks lag behind the edits", BAD)])
        if self.training.run:
            parts.append([ink("training ", ACCENT), ink(self.training.progress, MUTED)])
        if editor and editor.guess:
            parts.append([ink("model ", MUTED), ink(_short(editor.guess.model))])
        if not self.link.is_open:
            return [*parts, [ink("no worker", WARN)]]
        if not editor or editor.awaited is not None or editor.asked:
            return [*parts, [ink(f"{self._doing or 'updating'}…", MUTED)]]
        return [*parts, *[[ink(f"{self._doing}…", MUTED)]] * bool(self._doing), [ink("● ready", GOOD)]]


def _short(model: str) -> str:
    """A checkpoint goes by the name of its run."""
    path = Path(model)
    if path.is_absolute():
        return path.parent.parent.name if path.parent.name == "artifacts" else path.name
    return "from strokes" if model.startswith("strokes on") else model
