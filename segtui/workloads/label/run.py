"""Connects to the screen before torch loads, so that a screen that has gone costs nothing."""

from __future__ import annotations

import contextlib
import queue
import threading
from multiprocessing.connection import Client, Connection
from typing import Any

from segtui.labelling.messages import Order, receive
from segtui.worker.job import Job
from segtui.workloads.label.options import LabellingOptions


def run(options: LabellingOptions, job: Job) -> dict[str, Any]:
    try:
        connection = Client(options.socket or "", "AF_UNIX")
    except (FileNotFoundError, ConnectionRefusedError):
        print("The screen has been closed.", flush=True)
        return {"predictions": 0, "masks": 0}
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), name="segtui-orders", daemon=True).start()
    job.report.info(waits_for_user=True, filling_cache=True)  # so silence is no stall, and growth no leak
    job.report.phase("import torch")
    from segtui.workloads.label.models import Models
    from segtui.workloads.label.server import Server

    server = Server(Models(options, job.device), connection, inbox, job.report)
    job.report.phase("serve the screen")
    with contextlib.suppress(ConnectionError):
        server.serve()
    return {"predictions": server.predictions, "masks": server.masks}


def _listen(connection: Connection, inbox: queue.SimpleQueue[Any]) -> None:
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                inbox.put(receive(connection, Order))
    finally:
        inbox.put(None)
