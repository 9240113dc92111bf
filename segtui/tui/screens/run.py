"""One run, live or finished."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import PROBE
from segtui.report.charts.curves import GPU
from segtui.tui.content.banner import checks_tally
from segtui.tui.content.charts import run_plot
from segtui.tui.content.dataset import dataset_page
from segtui.tui.content.machine import (
    RANK_COLUMNS,
    processes_page,
    rank_cells,
    rank_tally,
    rank_trouble,
    sample_is_old,
    trouble_first,
)
from segtui.tui.content.metric_groups import metric_groups
from segtui.tui.content.pages import options_page, results_page
from segtui.tui.content.profile import profile_page
from segtui.tui.content.status import status_column
from segtui.tui.screens.tabbed import TabbedScreen
from segtui.tui.state.snapshot import RankRow, RunSnapshot, RunSource
from segtui.tui.text.styled import joined
from segtui.tui.widgets.log import Log
from segtui.tui.widgets.preview import Preview
from segtui.tui.widgets.table import Table
from segtui.tui.widgets.text import Document


class RunScreen(TabbedScreen[RunSnapshot]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left_square_bracket", "step_preview(-1)", "masks", key_display="[ ]", tooltip="The previous overlay"),
        Binding("right_square_bracket", "step_preview(1)", show=False),
        Binding("S", "stacks", "stacks", tooltip="Show where each process of the run is now"),
        Binding("O", "trace", "operators", tooltip="List the costliest layers and operators, from the next few steps"),
    ]
    AUTO_FOCUS = "#dataset, .chosen"
    WHOLE_PAGES = ("metrics", "results")
    source: RunSource

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(source := RunSource(folder), [folder])
        self.tail, self.thumbnail = Log(id="tail"), Preview(id="thumbnail")
        self.summary = Document("Status", id="status")
        self.masks, self.processes = Preview(), Document("Processes")
        self.profile, spec = Document("Profile"), source.spec
        profiled = spec.workload == PROBE or (spec.runs_user_command and spec.options.get("hooks"))
        self.ranks = Table[RankRow]("Ranks", RANK_COLUMNS, rank_cells, attrgetter("rank"))
        self.preview_index: int | None = None
        self._traceable = False
        self.thumbnail.can_focus = self.thumbnail.display = False
        main, side = Vertical(self.charts, self.tail), Vertical(self.thumbnail, self.summary, id="side")
        self.pages = {
            "charts": Horizontal(main, side),
            **({"profile": self.profile} if profiled else {"masks": self.masks}),
            "processes": self.processes,
            "log": self.output,
            "options": self.options,
            "results": self.results,
            **({"ranks": self.ranks} if spec.ranks > 1 else {}),
            "metrics": self.grid,
        }
        self.dataset, self.example = Document("Dataset", id="dataset"), Preview(id="example")
        if spec.workload == "check-data":
            self.example.can_focus = False
            self.pages = {"dataset": Horizontal(self.dataset, self.example)} | self.pages
            self.page = "dataset"

    def target(self) -> tuple[RunFolder, str] | None:
        return (run.folder, run.status) if (run := self.feed.latest) else None

    def charted_runs(self) -> Sequence[RunSnapshot]:
        return [run] if (run := self.feed.latest) else []

    def show(self, run: RunSnapshot) -> None:
        if run.has_review and "review" not in self.pages:
            self._add_review(run)
        if run.previews and self.masks.parent is None:  # a script's come last, so that the tabs keep their numbers
            self.masks.display = False
            self.pages["masks"] = self.masks.add_class("page")
            self.mount(self.masks)
        self.show_heading(run)
        if (traceable := self.check_action("trace", ())) != self._traceable:
            self._traceable = traceable
            self.refresh_bindings()
        self.tabs.show(partial(self.tab_line, rank_trouble(run) or checks_tally(run.checks)))
        if self.thumbnail.display != bool(run.previews):
            self.thumbnail.display = bool(run.previews)
            self.refresh_bindings()
        of_rank = f" of rank {run.rank}" * (len(run.ranks) > 1)
        match self.page:
            case "charts":
                self.charts.offer_score(run.score["name"] if run.score else "", on_gpu=GPU in run.charts.curves)
                self.charts.show(partial(run_plot, run), run.duration_s or 0, run.live)
                self.tail.show(run.log, f"Log{of_rank}")
                self.thumbnail.show(run.previews, self.preview_index)
                self.summary.show(partial(status_column, run))
            case "dataset":
                self.dataset.show(partial(dataset_page, run))
                self.example.show(run.previews, self.preview_index)
            case "metrics":
                groups = metric_groups(run.charts.metrics, self.grid.words, paired=True)
                self.grid.show(groups, partial(run_plot, run), run.live)
            case "masks":
                self.masks.show(run.previews, self.preview_index)
            case "profile":
                self.profile.show(partial(profile_page, run))
            case "processes":
                self.processes.title = f"Processes{of_rank}" + ", as last sampled" * sample_is_old(run)
                self.processes.show(partial(processes_page, run))
            case "log":
                self.output.show(run.log, f"Log{of_rank}")
            case "options":
                self.options.show(partial(options_page, run))
            case "results":
                self.results.show(partial(results_page, run))
            case "ranks":
                self.ranks.corner = joined(rank_tally(run), "  ")
                self.ranks.show(sorted(run.ranks, key=trouble_first))

    def _add_review(self, run: RunSnapshot) -> None:
        """It takes the place of Masks, which goes last, so that the other tabs keep their numbers."""
        from segtui.tui.screens.review_page import ReviewPage  # numpy and Pillow come with it

        review = ReviewPage(run.folder).add_class("page")
        review.display = False
        self.mount(review)
        pages = {("review" if page is self.masks else name): page for name, page in self.pages.items()}
        self.pages = pages | {"review": review} | ({"masks": self.masks} if run.previews else {})
        if not run.previews:
            self.query_one("#side").mount(review.worst, before=0)
            self.masks.display = False
            if self.page == "masks":
                self.call_later(self.action_page, "review")

    def action_page(self, name: str) -> None:
        if name == "review" and self.feed.latest is None and self.feed.error is None:
            self.set_timer(0.05, partial(self.action_page, name))  # asked for before the run has been read
            return
        if name == "review" and name not in self.pages:
            self.update()
        if name == "masks" and "profile" not in self.pages:
            self.pages.setdefault(name, self.masks)
        if name in self.pages:
            super().action_page(name)
        if name == "dataset":
            self.set_focus(self.dataset)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "step_preview":
            return bool(self.feed.latest and self.feed.latest.previews)
        if action == "trace":
            run = self.feed.latest
            return bool(run and run.status == "running" and run.spec.is_hooked and run.results.get("profile"))
        if action == "stacks":  # a script that has ended may have left those of a stall
            run = self.feed.latest
            return bool(run and (run.status == "running" or "stalled_at" in run.info))
        return super().check_action(action, parameters)

    def action_stacks(self) -> None:
        from segtui.tui.screens.stacks import Stacks

        self.app.push_screen(Stacks(self.source.folder))

    async def action_trace(self) -> None:
        from segtui.launch.control import request_trace

        await self.attempt(request_trace, self.source.folder)
        self.action_page("profile")
        self.app.tell("The next few steps run under torch.profiler. Their operators will be listed here.")

    def action_step_preview(self, step: int) -> None:
        last = len(self.feed.latest.previews) - 1 if self.feed.latest else 0
        index = max((last if self.preview_index is None else self.preview_index) + step, 0)
        self.preview_index = None if index >= last else index
        in_view = (self.page == "charts" and self.thumbnail.size) or (self.page == "dataset" and self.example.size)
        self.update() if in_view else self.action_page("masks")

    def on_table_chosen(self) -> None:
        if rank := self.ranks.current:
            self.source.rank = rank.rank
            self.action_page("log")
