"""The frame of a run's screen and a comparison's: a heading, tabs, charts on the first page, and exports."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widget import Widget

from segtui.record.state.training_axes import Axis
from segtui.record.storage.folder import RunFolder
from segtui.report.charts.curves import shared_axes
from segtui.report.charts.metrics import TITLES
from segtui.tui.content.banner import banner, run_heading
from segtui.tui.content.charts import chartable
from segtui.tui.screens.base import FedScreen, Snapshot
from segtui.tui.state.snapshot import RunSnapshot, RunSource
from segtui.tui.terminal.textual_internals import screen_rows
from segtui.tui.text.styled import Line, clickable, first_that_fits, gap, ink, spread, width_of
from segtui.tui.text.styles import ACCENT, BOLD, MUTED, SELECTED
from segtui.tui.widgets.charts import Charts
from segtui.tui.widgets.keys import KeyBar
from segtui.tui.widgets.log import Log
from segtui.tui.widgets.metric_grid import MetricGrid
from segtui.tui.widgets.panel import Panel
from segtui.tui.widgets.text import Document, TextPanel

if TYPE_CHECKING:
    from segtui.report.picture.insets import Inset
    from segtui.tui.state.comparison import ComparisonSource


class TabbedScreen(FedScreen[Snapshot]):
    AUTO_FOCUS = ".chosen"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "back", tooltip="Go back, towards the presets and the history"),
        *FedScreen.RUN_KEYS,
        *(Binding(str(number), f"tab({number - 1})", show=False) for number in range(1, 10)),
        Binding("slash", "search", "search the log", show=False, tooltip="Find text in the job's output"),
    ]
    WHOLE_PAGES: ClassVar[tuple[str, ...]] = ("metrics",)  # those for which every metric is read

    def __init__(self, source: RunSource | ComparisonSource, folders: Sequence[RunFolder]) -> None:
        super().__init__(cast(Callable[[], Snapshot], source.read))
        self.source = source
        self.folders = list(folders)
        self.heading, self.tabs = TextPanel(id="heading"), TextPanel(id="tabs")
        self.charts, self.output = Charts(), Log()
        self.options, self.results = Document("Options"), Document("Results")
        self.grid = MetricGrid(self._open_metric)
        self.pages: dict[str, Widget] = {}
        self.page = "charts"
        self._borrowed: str | None = None  # the metric of a chart that now shows one from the Metrics tab

    def charted_runs(self) -> Sequence[RunSnapshot]:
        raise NotImplementedError

    def show_heading(self, run: RunSnapshot) -> None:
        most = max(self.app.size.height // 7, 3)
        with_banner = self.page != "review"  # pictures need the room
        self.heading.show(lambda width: [run_heading(run, width), *(banner(run, width, most) if with_banner else [])])

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.tabs)
        for name, page in self.pages.items():
            page.display = name == self.page
            yield page.add_class("page")
        yield KeyBar()

    def on_resize(self) -> None:
        self.update()

    def tab_line(self, corner: Line, width: int) -> list[Line]:
        def labelled(space: str, short: bool) -> Line:
            line = [gap(1)]
            for number, name in enumerate(self.pages, 1):
                title = name.capitalize()[: 4 if short and name != self.page else None]
                label = [ink(f"{space}{number}", ACCENT), ink(f" {title} ", MUTED)]
                if name == self.page:
                    label = [ink(f"{space}▸ {title}{space}", SELECTED + BOLD), gap(1 - len(space))]
                line += clickable(label, f"screen.page({name!r})")
            return line

        tabs = first_that_fits(
            [labelled(" ", False), labelled("", False), labelled("", True)], width - width_of(corner) - 2
        )
        return [spread(tabs, [*corner, gap(1)], width)]

    def action_tab(self, index: int) -> None:
        if index < len(self.pages):
            self.action_page(list(self.pages)[index])

    def action_page(self, name: str) -> None:
        self.page = name
        for other, page in self.pages.items():
            page.display = other == name
        self.set_focus(self.charts.chosen if name == "charts" else self.pages[name])
        self._follow_page()

    def _follow_page(self) -> None:
        self.source.wanted = None if self.page in self.WHOLE_PAGES else self.charts.metrics
        self.feed.wake()
        self.update()

    def action_back(self) -> None:
        """Undoes one thing at a time, and leaves when there is nothing to undo."""
        if self.page == "metrics" and self.grid.words:
            self.grid.words = ""
            self.update()
        elif self.page != (first := next(iter(self.pages))):
            self.action_page(first)
        elif not self.charts.let_go():
            self.action_maximise() if self.has_class("maximised") else self.app.action_go_back()

    def action_maximise(self) -> None:
        self.toggle_class("maximised")
        if self._borrowed is not None and not self.has_class("maximised"):
            self.charts.chosen.metric, self._borrowed = self._borrowed, None
            self.action_page("metrics")

    def _open_metric(self, metric: str) -> None:
        """A chart of the first page shows it, maximised, and has its own metric back afterwards."""
        self._borrowed = self._borrowed or self.charts.chosen.metric
        self.charts.chosen.metric = metric
        self.add_class("maximised")
        self.action_page("charts")

    def action_next_axis(self) -> None:
        runs = [run.charts for run in self.charted_runs()]
        axes = runs[0].axes if len(runs) == 1 else shared_axes(runs)
        axis: Axis = next((run.axis for run in runs if run.axis != "time" and run.axis in axes), "time")
        if len(axes) < 2:
            self.app.tell("No steps or epochs were recorded, so there is only time to draw against.")
            return
        self.source.axis = axes[(axes.index(axis) + 1) % len(axes)]
        self.feed.wake()

    @work
    async def action_filter_metrics(self) -> None:
        from segtui.tui.screens.dialogs import TextDialog

        dialog = TextDialog("Filter the metrics", "Words of a name or a heading, such as: val iou")
        if (text := await dialog.ask()) is not None:
            self.grid.words = text.strip()
            self.update()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return "log" in self.pages if action == "search" else super().check_action(action, parameters)

    @work
    async def action_choose_metric(self) -> None:
        from segtui.tui.screens.dialogs import ListDialog

        chart, names = self.charts.chosen, chartable(self.charted_runs())
        rows = [
            [[ink(TITLES.get(name, name))], [ink("shown" * (name in self.charts.metrics), MUTED)]] for name in names
        ]
        if rows and (index := await ListDialog("Chart a metric", rows).ask()) is not None:
            chart.metric = names[index]
            self._follow_page()

    @work
    async def action_search(self) -> None:
        from segtui.tui.screens.dialogs import TextDialog

        self.action_page("log")
        if (text := await TextDialog("Search the log", "Plain text, in any case.").ask()) is not None:
            self.output.search(text)

    async def _picture(self) -> tuple[list[Line], list[Inset]]:
        """The screen once it has something to show, with no notice lying over it."""
        while self.feed.latest is None and self.feed.error is None:
            await asyncio.sleep(0.05)
        self.update()
        self.app.clear_notifications()
        await self.query("ToastHolder").remove()
        await self.wait_for_refresh()
        return await screen_picture(self)

    @work(exclusive=True, group="export")
    async def action_export(self) -> None:
        from segtui.report.destination import PICTURE_SUFFIXES
        from segtui.report.export import format_of, write_export
        from segtui.report.picture import save_picture
        from segtui.tui.screens.dialogs import ExportDialog

        (rows, insets), stem = await self._picture(), self.folders[0].id if len(self.folders) == 1 else "comparison"
        if not (destination := await ExportDialog(stem).destination()):
            return
        path, taken = destination
        with self.app.reporting_errors():
            if format_of(path) in PICTURE_SUFFIXES:
                await asyncio.to_thread(save_picture, rows, path, picture_title(self.folders), insets)
            else:
                await asyncio.to_thread(write_export, self.folders, path, taken)
            self.app.tell(f"Saved {path}")


async def screen_picture(screen: Screen[Any]) -> tuple[list[Line], list[Inset]]:
    """The cells, and the real picture of each panel in view that draws one."""
    in_view = [panel for panel in screen.query(Panel) if panel.region and screen.is_current]
    insets = [inset for panel in in_view for inset in await panel.insets()]
    await screen.wait_for_refresh()
    return screen_rows(screen), insets


def picture_title(folders: Sequence[RunFolder]) -> str:
    return f"segtui attach {folders[0].id}" if len(folders) == 1 else "segtui"
