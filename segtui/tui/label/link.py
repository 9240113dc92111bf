"""The screen's end of its worker. Everything that may wait happens in threads."""

from __future__ import annotations

import contextlib
import queue
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from textual.message import Message

from segtui.errors import SegtuiError
from segtui.labelling.messages import Answer, Order, receive, send
from segtui.launch.start import start_run
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import Spec

LOOK_S = 1.0


@dataclass
class Answered(Message):
    answer: Answer


@dataclass
class WorkerEnded(Message):
    why: str


class Link:
    def __init__(self, spec: Spec, post: Callable[[Message], object]) -> None:
        self.run: RunFolder | None = None
        self._spec, self._post = spec, post
        self._orders: queue.SimpleQueue[Callable[[], Order] | None] = queue.SimpleQueue()
        self.is_open = bool(spec.options["worker"])

    def start(self) -> None:
        threading.Thread(target=self._serve, name="segtui-worker", daemon=True).start()

    def send(self, order: Callable[[], Order]) -> None:
        """The order is made in the thread that sends it, as packing a large image's labels takes a while."""
        if self.is_open:
            self._orders.put(order)

    def close(self) -> None:
        self.is_open = False
        self._orders.put(None)

    def _serve(self) -> None:
        why = ""
        try:
            if line := self._connect():
                with line, Connection(line.dup().detach()) as connection:
                    sender = threading.Thread(target=self._send_all, args=(connection, line), daemon=True)
                    sender.start()
                    with contextlib.suppress(EOFError, OSError):
                        while True:
                            self._post(Answered(receive(connection, Answer)))
                    self._orders.put(None)
                    sender.join()
            if self.run:
                cause = read_run(self.run).cause
                why = f"{cause.message if cause else 'It has ended.'} `segtui show {self.run.id}` has more."
        except (SegtuiError, OSError) as error:
            why = str(error)
        if self.is_open:
            self.close()
            self._post(WorkerEnded(why))

    def _connect(self) -> socket.socket | None:
        """The socket lies in a folder that is this user's alone, and is gone once the worker has found it."""
        with tempfile.TemporaryDirectory(prefix="segtui-") as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := f"{folder}/label")
            listener.listen(1)
            listener.settimeout(LOOK_S)
            self.run = start_run(replace(self._spec, options=self._spec.options | {"socket": address}))
            while self.is_open and read_run(self.run).live:
                with contextlib.suppress(TimeoutError):
                    return listener.accept()[0]
        return None

    def _send_all(self, connection: Connection, line: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while order := self._orders.get():
                send(connection, order())
            line.shutdown(socket.SHUT_RDWR)
