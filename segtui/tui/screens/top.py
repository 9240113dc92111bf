"""`segtui top`: the machine's GPUs, CPU, RAM and disks, and the users, runs and processes that hold them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import psutil
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from segtui.record.storage.folder import RunFolder
from segtui.system import machine
from segtui.system.holders import Process
from segtui.system.usage import Holder, heaviest_first
from segtui.tui.content import top
from segtui.tui.content.banner import heading
from segtui.tui.content.usage import free_gpus
from segtui.tui.screens.base import FedScreen
from segtui.tui.state.usage import UsageSnapshot, UsageSource
from segtui.tui.text.styled import ink
from segtui.tui.text.styles import MUTED
from segtui.tui.widgets.keys import KeyBar
from segtui.tui.widgets.table import Table
from segtui.tui.widgets.text import Document, TextPanel

ORDERS: dict[str, Callable[[Any], Any]] = {
    "GPU memory": heaviest_first,
    "CPU": lambda holder: -(holder.cpu_percent or 0),
    "RSS": lambda holder: -(holder.rss_bytes or 0),
}


class TopScreen(FedScreen[UsageSnapshot]):
    AUTO_FOCUS = "#processes"
    DEFAULT_CSS = """
    TopScreen #host, TopScreen #gpus { height: auto; max-height: 55%; }
    TopScreen #held { height: 1fr; }
    TopScreen #processes { width: 5fr; height: 100%; }
    TopScreen #holders { width: 3fr; }
    TopScreen #holders Table { height: 1fr; }
    TopScreen.narrow #holders, TopScreen.narrow.by-holder #processes { display: none; }
    TopScreen.narrow.by-holder #holders { display: block; }
    TopScreen.narrow #holders Table { display: none; }
    TopScreen.narrow #holders .shown { display: block; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "switch", "processes/users/runs"),
        Binding("s", "sort", "sort", tooltip="Sort by GPU memory, CPU or RSS"),
        Binding("escape", "app.go_back", "back", key_display="esc"),
    ]

    def __init__(self) -> None:
        super().__init__(UsageSource().read)
        me, name, gpus = psutil.Process().username(), attrgetter("name"), bool(machine.nvml().gpus)
        self.heading = TextPanel()
        self.host, self.gpus = Document("Machine", id="host"), Document("GPUs", id="gpus")
        self.host.can_focus = self.gpus.can_focus = False
        cells, identity = partial(top.process_cells, me=me), attrgetter("pid", "user")
        self.processes = Table[Process]("Processes", top.process_columns(gpus), cells, identity, id="processes")
        self.users = Table[Holder]("Users", top.holder_columns("user", gpus), partial(top.user_cells, me=me), name)
        self.runs = Table[Holder]("Runs", top.holder_columns("run", gpus), top.run_cells, name)
        self.runs.empty = "No run of segtui's is on this machine now."
        self._sorts = 0

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.host, self.gpus)
        yield Horizontal(self.processes, Vertical(self.users, self.runs, id="holders"), id="held")
        yield KeyBar()

    def show(self, snapshot: UsageSnapshot) -> None:
        usage = snapshot.usage
        self.heading.show(lambda width: [heading("top", [usage.host], free_gpus(usage), width)])
        self.host.show(partial(top.host_lines, snapshot))
        self.gpus.corner = top.gpu_title(usage)
        self.gpus.show(partial(top.gpu_lines, snapshot))
        orders = list(ORDERS)[0 if usage.gpus else 1 :]
        order = orders[self._sorts % len(orders)]
        tables: list[tuple[Table[Any], list[Any]]] = [
            (self.processes, usage.processes),
            (self.users, usage.users),
            (self.runs, usage.runs),
        ]
        for table, rows in tables:
            table.corner = [ink(f"by {order}", MUTED)]
            at_top = table.cursor == 0  # keep the cursor at the top, or it would follow that row down the list
            table.rows = () if at_top else table.rows
            table.show(sorted(rows, key=ORDERS[order]))

    def action_sort(self) -> None:
        self._sorts += 1
        self.processes.cursor = self.users.cursor = self.runs.cursor = 0
        self.update()

    def action_switch(self) -> None:
        """In a narrow terminal, only the table that has the focus is shown."""
        tables: list[Table[Any]] = [self.processes, self.users, self.runs]
        chosen = tables[(tables.index(self.focused) + 1) % 3] if isinstance(self.focused, Table) else self.processes
        self.set_class(chosen is not self.processes, "by-holder")
        for table in tables:
            table.set_class(table is chosen, "shown")
        self.set_focus(chosen)

    def on_table_chosen(self, message: Table.Chosen) -> None:
        process = self.processes.current if message.table is self.processes else None
        if message.table is self.runs and (run := self.runs.current):
            process = next(process for process in self.processes.rows if process.run == run.name)
        if process and process.run_dir:
            self.app.open_runs([RunFolder(Path(process.run_dir))])
        elif process:
            self.app.tell(f"It is part of no run. `segtui watch {process.pid}` records it.")
