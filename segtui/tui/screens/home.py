"""Bare `segtui`: the presets to launch, and every run there has been."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input
from textual.worker import get_current_worker

from segtui.record.state.run import LIVE, Progress
from segtui.record.storage.folder import RunFolder
from segtui.report import summary
from segtui.report.settings import cell_of, differing
from segtui.report.tables import told_apart
from segtui.tui.content.overview import home_heading, offer_details, run_details
from segtui.tui.screens.base import FedScreen
from segtui.tui.screens.dialogs import KeyDialog
from segtui.tui.state.catalogue import ListedPreset, checked, offers
from segtui.tui.state.feed import Feed
from segtui.tui.state.history import HistorySource, ListedRun
from segtui.tui.state.usage import UsageSource
from segtui.tui.text.grid import Column
from segtui.tui.text.styled import Line, bar, ink, joined, status_word
from segtui.tui.text.styles import ACCENT, BAD, BOLD, GOOD, MUTED, PLAIN, WARN
from segtui.tui.widgets.keys import KeyBar
from segtui.tui.widgets.table import Table
from segtui.tui.widgets.text import Document, TextPanel
from segtui.units import format_bytes, format_duration, format_value, some_names

STRIP_INTERVAL_S = 2.0
OFFER_COLUMNS = (Column(""), Column(""), Column("", least=10), Column("", least=10))
RUN_COLUMNS = (
    Column(""),
    Column("run", least=17),
    Column("status"),
    Column("device", least=6),
    Column("started", spare=4),
    Column("took", right=True),
    Column("peak RAM", right=True, spare=5),
    Column("result", least=24),
)
MOST_COMPARED = 200  # of the newest runs, for the settings that differ


def run_columns(settings: Sequence[str]) -> list[Column]:
    """Where room is short, the first two settings outlast the time of the start, and the first the device."""
    own = [Column(cell_of({"": name}, ""), spare=(1, 3, 6, 7)[place]) for place, name in enumerate(settings)]
    fixed = [replace(each, spare=2) if own and each.heading == "device" else each for each in RUN_COLUMNS]
    return [*fixed[:-1], *own, fixed[-1]]


def offer_cells(offer: ListedPreset) -> list[Line]:
    mark = ink("✓", GOOD) if offer.checked else ink(" ")
    about = [ink(offer.preset.description if offer.preset else "", MUTED if offer.why_not else PLAIN)]
    if offer.why_not:
        mark = ink("○", WARN) if offer.fillable else ink("✗", BAD)
        about = joined([[ink(offer.why_not, WARN if offer.fillable else BAD)], about])
    return [[ink(offer.heading, ACCENT)], [mark], [ink(offer.name, BOLD)], about]


def started(created: float) -> str:
    then, now = time.localtime(created), time.localtime()
    return time.strftime("%H:%M" if then[:3] == now[:3] else "%d %b %H:%M" if then[0] == now[0] else "%d %b %Y", then)


class MachineStrip(TextPanel):
    """The heading has a feed of its own, so that neither a slow driver nor a long history holds up the other."""

    def __init__(self) -> None:
        super().__init__(partial(home_heading, None))
        self.feed = Feed(UsageSource(processes=False).read, self, STRIP_INTERVAL_S)

    def on_mount(self) -> None:
        self.feed.start(wait=False)

    def on_feed_updated(self) -> None:
        self.show(partial(home_heading, self.feed.latest))


class RunTable(Table[ListedRun]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "screen.pick", "pick", tooltip="Mark this run, to compare, export or delete several"),
        Binding("c", "screen.compare", "compare", tooltip="Overlay the picked runs"),
        Binding("d,delete", "screen.delete", "delete", tooltip="Delete this run, or the picked ones, after asking"),
        *(Binding(key.key, f"screen.{key.action}", key.description, tooltip=key.tooltip) for key in FedScreen.RUN_KEYS),
    ]


class HomeScreen(FedScreen[list[ListedRun]]):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "switch", "presets/runs"),
        Binding("slash", "filter", "filter", tooltip="Show only the runs that have certain words", priority=True),
        Binding("T", "app.top", "machine", tooltip="The GPUs, CPU, RAM and disks, and who holds them"),
        Binding("escape", "clear", show=False),
        Binding("down", "switch", show=False),  # from the filter: the tables take this key for themselves
    ]

    def __init__(self) -> None:
        super().__init__(HistorySource().read)
        self.heading = MachineStrip()
        self.presets = Table[ListedPreset]("Launch", OFFER_COLUMNS, offer_cells, attrgetter("name"), id="presets")
        self.runs = RunTable("Runs", RUN_COLUMNS, self._run_cells, attrgetter("id"), id="runs")
        self.details = Document("", id="details")
        self.query_input = Input(
            placeholder="Filter by name, status, device, or a setting such as lr<0.01", compact=True
        )
        self.query_input.display = self.query_input.cursor_blink = self.details.can_focus = False
        self.picked: list[RunFolder] = []
        self._placed = False
        self._settings: list[str] = []  # those that have a column

    def compose(self) -> ComposeResult:
        yield self.heading
        yield Horizontal(self.presets, self.details, id="top")
        yield from (self.query_input, self.runs, KeyBar())

    def on_screen_suspend(self) -> None:
        self.heading.feed.pause()

    def on_screen_resume(self) -> None:
        self.heading.feed.resume()
        self.presets.show(self.presets.rows or offers())
        self.call_after_refresh(self._check_machine)

    @work(thread=True, exclusive=True, group="machine")
    def _check_machine(self) -> None:
        """After the first paint: this loads every workload's options and asks the GPUs."""
        rows = [checked(offer) for offer in offers()]
        if not get_current_worker().is_cancelled:
            self.call_later(self._show_offers, rows)

    def _show_offers(self, rows: list[ListedPreset]) -> None:
        self.presets.show(rows)
        self.update()

    def target(self) -> tuple[RunFolder, str] | None:
        entry = self.runs.current
        return (entry.folder, entry.status) if entry and entry.result else None

    def _run_cells(self, entry: ListedRun) -> list[Line]:
        mark = [ink("■", ACCENT)] if entry.folder in self.picked else []
        if (result := entry.result) is None:
            return [
                mark,
                [ink(entry.folder.id)],
                [status_word("damaged")],
                *[[]] * (4 + len(self._settings)),
                [ink(entry.problem, MUTED)],
            ]
        outcome = [ink(summary.headline(result))]
        moving = entry.status in LIVE and not result.get("stall")
        progress = Progress(**result["progress"]) if moving else Progress()
        if (share := progress.fraction) is not None:
            outcome = [*bar(share, 10), ink(f" {int(share * 100)}% {progress.phase}".rstrip())]
            if progress.eta_s and self.has_class("wide"):
                outcome.append(ink(f", {format_duration(round(progress.eta_s) or 1)} {progress.left}", MUTED))
        elif moving and (loss := result["metrics"]["loss"].get("last")) is not None:
            outcome = [ink(f"loss {format_value('loss', loss)}")]
        elif result["cause"] and entry.status != "stopped":
            outcome.append(ink(f": {result['cause']['message'][:300]}", MUTED))
        code, _, name = entry.folder.id.partition("-")
        return [
            mark,
            [ink(code, MUTED), ink(f" {told_apart([result['name'] or name], 32)[0]}")],
            [status_word(summary.status_word(result))],
            [ink(result["device"][:12])],
            [ink(started(result["created"]), MUTED)],
            [ink("" if result["duration_s"] is None else format_duration(result["duration_s"]))],
            [ink("" if result["peak"]["ram_bytes"] is None else format_bytes(result["peak"]["ram_bytes"]))],
            *([ink(cell_of(entry.settings, name))] for name in self._settings),
            outcome,
        ]

    def show(self, entries: list[ListedRun]) -> None:
        query, ids = self.query_input.value.strip(), {entry.id for entry in entries}
        self.picked = [folder for folder in self.picked if folder.id in ids]
        rows = [entry for entry in entries if (entry.matches(query) if query else entry.parent not in ids)]
        live = sum(entry.status in LIVE for entry in rows)
        counts = {"picked": len(self.picked), "live": live, "found" if query else "in all": len(rows)}
        self.runs.corner = joined([ink(f"{count:,} {name}", MUTED)] for name, count in counts.items() if count)
        self.runs.empty = "No run has those words." if query else "No runs yet. Choose a preset above and press enter."
        self._settings = differing(entry.settings for entry in rows[:MOST_COMPARED])[: summary.MOST_SETTINGS]
        self.runs.columns = run_columns(self._settings)
        self.runs.show(rows)
        if not self._placed:
            self._placed = True
            self.set_focus(self.runs if rows else self.presets)
        self._show_details()

    def _show_details(self) -> None:
        entry, offer = self.runs.current, self.presets.current
        self.set_class(self.focused is self.presets, "launching")
        if self.focused is not self.presets and entry:
            self.details.title = entry.folder.id
            self.details.show(partial(run_details, entry))
        elif offer:
            self.details.title = offer.name
            self.details.show(partial(offer_details, offer))

    def on_descendant_focus(self) -> None:
        self._show_details()

    def on_table_moved(self) -> None:
        self.update()

    def on_table_chosen(self, message: Table.Chosen) -> None:
        if message.table is self.runs and (entry := self.runs.current):
            self.app.open_runs([entry.folder])
        elif message.table is self.presets and (offer := self.presets.current):
            from segtui.config.presets import load_preset
            from segtui.tui.state.form_values import FormValues

            self.app.open_form(lambda: FormValues(offer.preset or load_preset(offer.name)))

    def action_switch(self) -> None:
        self.set_focus(self.runs if self.focused is not self.runs else self.presets)

    def action_filter(self) -> None:
        self.query_input.display = True
        self.set_focus(self.query_input)

    def on_input_changed(self) -> None:
        self.update()

    def on_input_submitted(self) -> None:
        self.set_focus(self.runs)

    def action_clear(self) -> None:
        if self.query_input.display:
            self.set_focus(self.runs)
            self.query_input.value, self.query_input.display = "", False
        else:
            self.picked = []
        self.update()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "filter":  # it has priority, so that the keys right after it reach the field
            return self.focused is not self.query_input
        if action in ("pick", "delete", "export"):
            return bool(self.runs.rows)
        return super().check_action(action, parameters)

    def action_pick(self) -> None:
        if entry := self.runs.current:
            self.picked.remove(entry.folder) if entry.folder in self.picked else self.picked.append(entry.folder)
            self.runs.action_move(1)

    @property
    def _chosen(self) -> list[RunFolder]:
        return list(self.picked) or ([self.runs.current.folder] if self.runs.current else [])

    def action_compare(self) -> None:
        if len(self.picked) > 1:
            self.app.open_runs(self._chosen)
        else:
            self.app.tell("Pick two runs or more with space. The first is the baseline.")

    def action_export(self) -> None:
        if screen := self.app.open_runs(self._chosen):
            screen.call_after_refresh(screen.run_action, "export")

    @work
    async def action_delete(self) -> None:
        from segtui.launch import control

        folders = self._chosen
        named = some_names([folder.id for folder in folders], 6)
        question = f"Delete {named}? Checkpoints, other files and a sweep's runs go too, and that can't be undone."
        if await KeyDialog("Delete", question, {"y": "delete"}).ask():
            for folder in folders:
                if folder.path.exists():  # it may have gone with its sweep
                    await self.attempt(control.remove, folder)
