"""The loop inside a worker process.

The parent sends `(slot, indices)` and gets the slot number back, or the exception. The first request of all comes
before the ring exists: its worker answers with the `Layout` of the first sample, and every worker is then sent that
layout once the ring has been sized for it. `None` asks a worker to leave.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from segtui.data.ring.layout import Layout
from segtui.data.ring.memory import SharedFile
from segtui.data.ring.samples import Batch, Reading
from segtui.internals.torch import set_worker_info, worker_numpy_seed

READY = "ready"
PARENT_POLL_S = 0.5


@dataclass(frozen=True)
class Assignment:
    """What every worker of one loader is given."""

    dataset: Any
    batch_size: int
    num_workers: int
    base_seed: int
    init_fn: Callable[[int], None] | None
    file: SharedFile


def serve(worker_id: int, pipe: Connection, assignment: Assignment | None) -> None:
    """A worker's main function. Unless it was forked, its assignment is the first thing on the pipe."""
    # Ctrl-C reaches the whole process group, and is the parent's to handle. Its handlers are not ours.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        try:
            assignment = assignment or pipe.recv()
            # A collection writes to every inherited object, which would make private copies of the parent's pages.
            gc.freeze()
            _set_up_as_torch_does(worker_id, assignment)
        except Exception as error:
            pipe.send(_sendable(error, worker_id))
            pipe.recv()  # leaving now would be reported as a death, ahead of its cause
            return
        pipe.send(READY)
        _fill_slots(worker_id, pipe, assignment)
    except (EOFError, ConnectionError):
        pass  # the parent has gone


def _fill_slots(worker_id: int, pipe: Connection, assignment: Assignment) -> None:
    batches: list[Batch] = []
    while (message := pipe.recv()) is not None:
        if isinstance(message, Layout):
            batches = _map_ring(assignment.file, message)
            continue
        slot, indices = message
        try:
            reading = Reading(assignment.dataset, indices)
            if not batches:
                pipe.send(Layout(reading.first(), assignment.batch_size))
                if (layout := pipe.recv()) is None:  # there was no room for the ring
                    return
                batches = _map_ring(assignment.file, layout)
            reading.fill(batches[slot])
        except Exception as error:
            pipe.send(_sendable(error, worker_id))
        else:
            pipe.send(slot)


def _map_ring(file: SharedFile, layout: Layout) -> list[Batch]:
    return [Batch(layout, layout.views(slot)) for slot in file.map(layout.slot_bytes)]


def _set_up_as_torch_does(worker_id: int, assignment: Assignment) -> None:
    """Seeds and `get_worker_info()`. A test compares both with DataLoader's."""
    torch.set_num_threads(1)
    seed = assignment.base_seed + worker_id
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(worker_numpy_seed(assignment.base_seed, worker_id))
    set_worker_info(worker_id, assignment.num_workers, seed, assignment.dataset)
    if assignment.init_fn is not None:
        assignment.init_fn(worker_id)


def _exit_with_parent() -> None:
    """A worker that outlived a killed parent would keep the ring's memory, even while stuck inside the dataset."""
    parent, parent_pid = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    # Processes forked later hold the parent's end of the sentinel open, so the sentinel alone is not enough.
    while parent.is_alive() and os.getppid() == parent_pid:
        parent.join(PARENT_POLL_S)
    os._exit(1)


def _sendable(error: Exception, worker_id: int) -> Exception:
    """`error` with its traceback as a note, or a stand-in when it would not survive the pipe."""
    note = f"Raised in RingLoader worker {worker_id}:\n{''.join(traceback.format_exception(error)).rstrip()}"
    try:
        sendable = pickle.loads(pickle.dumps(error))
    except Exception:
        sendable = None
    # A StopIteration would end the caller's loop as if the epoch were over.
    if type(sendable) is not type(error) or isinstance(error, StopIteration) or str(sendable) != str(error):
        sendable = RuntimeError(f"{type(error).__name__}: {error}")
    sendable.add_note(note)
    return sendable
