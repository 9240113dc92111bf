"""What the screen and its worker tell each other, as JSON over a socket that only their user can reach."""

from __future__ import annotations

import json
import zlib
from multiprocessing.connection import Connection
from typing import Any

import msgspec
import numpy as np

from segtui.review.index import Origin, ScoredImage
from segtui.review.planes import Plane
from segtui.review.scan import Contrast

Key = tuple[Origin, Plane]


class Packed(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, values: np.ndarray) -> Packed:
        return cls(values.shape, zlib.compress(np.ascontiguousarray(values, np.int16).data, 1))

    def array(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.data), np.int16).reshape(self.shape)


class Subject(msgspec.Struct, frozen=True, eq=False):
    """A flat image, or one plane through a volume."""

    entry: ScoredImage
    plane: Plane
    intensity: dict[str, Any] | None

    @property
    def key(self) -> Key:
        assert self.entry.origin
        return self.entry.origin, self.plane


class Show(msgspec.Struct, tag=True):
    """This is in view, and these may be next."""

    subject: Subject
    contrast: Contrast
    ahead: list[Subject]


class Teach(msgspec.Struct, tag=True):
    subject: Subject
    cells: Packed
    turn: int = 0  # counts the edits, so that the screen knows when a prediction has caught up with them


class Ask(msgspec.Struct, tag=True):
    """For SAM2's mask of something in view."""

    number: int
    clicks: list[tuple[float, float, int]]  # as `Prompt` has these two
    box: tuple[float, float, float, float] | None


class Use(msgspec.Struct, tag=True):
    model: str


class Predicted(msgspec.Struct, tag=True):
    key: Key
    turn: int
    labels: Packed | None  # None while there is too little to go by
    numbers: Packed | None = None
    uncounted: frozenset[int] = frozenset()
    model: str = ""


class Found(msgspec.Struct, tag=True):
    number: int
    mask: Packed | None  # None if SAM2 is not to be had


class Doing(msgspec.Struct, tag=True):
    text: str  # empty when the image in view needs nothing more


class Trouble(msgspec.Struct, tag=True):
    text: str


Order = Show | Teach | Ask | Use
Answer = Predicted | Found | Doing | Trouble


def send(connection: Connection, message: Order | Answer) -> None:
    # The standard encoder keeps the bytes of a file name that is not UTF-8, which msgspec's refuses.
    connection.send_bytes(json.dumps(msgspec.to_builtins(message)).encode())


def receive(connection: Connection, kinds: Any) -> Any:
    return msgspec.convert(json.loads(connection.recv_bytes()), kinds)
