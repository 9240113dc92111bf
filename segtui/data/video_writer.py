"""Writes RGB frames as an MP4 that browsers and players open."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

import av
import numpy as np


class VideoWriter:
    def __init__(self, path: Path, shape: tuple[int, int], rate: Fraction) -> None:
        self._padding = ((0, shape[0] % 2), (0, shape[1] % 2), (0, 0))  # 4:2:0 colour needs even sides
        self._container = av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "faststart"})
        rate = rate.limit_denominator(1001)
        if "libx264" in av.codecs_available:
            stream = self._container.add_stream("libx264", rate, options={"crf": "20", "preset": "veryfast"})
        else:
            stream = self._container.add_stream("mpeg4", rate, options={"qmax": "4"})
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = shape[0] + shape[0] % 2, shape[1] + shape[1] % 2, "yuv420p"
        self._stream = stream

    def write(self, frame: np.ndarray) -> None:
        padded = av.VideoFrame.from_ndarray(np.pad(frame, self._padding, mode="edge"), format="rgb24")
        self._container.mux(self._stream.encode(padded))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
