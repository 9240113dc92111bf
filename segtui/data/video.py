"""Frames of a video file or a folder of images, decoded one at a time and the right way up."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from segtui.data.images import IMAGE_SUFFIXES, list_images, read_image
from segtui.errors import InputError

Frame = NDArray[np.uint8]

VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
)
MAX_FRAME_PIXELS = 1 << 27  # 16K video has 133 million
_NEAR_FRAMES = 30  # decoding this many is no slower than seeking
_STAMPED = ("mov", "matroska")  # these store each frame's time; for AVI and MPEG, FFmpeg guesses, at times wrongly
_DAMAGED = "The file is damaged or was cut short: copy it again, or re-encode it with ffmpeg."


@dataclass(frozen=True)
class VideoInfo:
    """What a container says of itself. It can be wrong: use it for progress bars, never to end a loop."""

    frames: int | None
    rate: Fraction | None


def read_frames(path: Path, limit: int | None = None) -> Generator[Frame, None, None]:
    """Yield up to `limit` RGB frames of shape [H, W, 3]: each stored frame once, whatever its time stamp."""
    with closing(_read_images(path) if _is_images(path) else _decode(path)) as frames:
        yield from itertools.islice(frames, limit)


class FrameReader:
    """Any frame by the number that `read_frames` gives it, without decoding all before it where the file allows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frames = read_frames(path)
        self._next = 0

    def read(self, number: int) -> Frame:
        if not self._next <= number <= self._next + _NEAR_FRAMES:
            if not _is_images(self.path) and (frame := self._seek(number)) is not None:
                return frame
            if number < self._next:
                self.close()
                self._frames, self._next = read_frames(self.path), 0
        frame = next(itertools.islice(self._frames, number - self._next, None), None)
        self._next = number + 1
        if frame is None:
            raise InputError(f"{self.path} has no frame {number}.", "Check that it is the same video.")
        return frame

    def close(self) -> None:
        self._frames.close()

    @cached_property
    def _stamps(self) -> list[int]:
        """The time stamp of each frame, or none if they can't be trusted to tell the frames apart."""
        with _open(self.path) as (container, stream):
            if not container.format.name.startswith(_STAMPED):
                return []
            first = next(container.decode(stream), None)  # a stream that was cut may start with frames it can't show
        with _open(self.path) as (container, stream):
            stamps = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
        known = sorted({stamp for stamp in stamps if stamp is not None})
        if first is None or first.pts is None or len(known) < len(stamps):
            return []
        return [stamp for stamp in known if stamp >= first.pts]

    def _seek(self, number: int) -> Frame | None:
        with suppress(av.FFmpegError, IndexError), _open(self.path) as (container, stream):
            stamp, size = self._stamps[number], (stream.width, stream.height)
            container.seek(stamp, stream=stream)
            whole = itertools.dropwhile(lambda frame: not frame.key_frame, container.decode(stream))
            frame = next((frame for frame in whole if frame.pts is None or frame.pts >= stamp), None)
            return _upright(frame, size) if frame and frame.pts == stamp else None
        return None


def first_frame(path: Path) -> Frame:
    with closing(read_frames(path, limit=1)) as frames:
        return next(frames)


def video_info(path: Path) -> VideoInfo:
    if _is_images(path):
        return VideoInfo(len(frame_files(path)), None)
    with _open(path) as (container, stream):
        rate = stream.average_rate or stream.guessed_rate
        frames = stream.frames
        if not frames and rate and container.duration:
            frames = round(container.duration / av.time_base * rate)
        return VideoInfo(frames or None, rate or None)


def frame_files(path: Path) -> list[Path]:
    """The images that are the frames of a folder, in natural order. A lone image is a video of one frame."""
    files = list_images(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no images.", "Give a video file, or a folder with one image for each frame.")
    return files


def _is_images(path: Path) -> bool:
    suffix = path.suffix.lower()
    return path.is_dir() or (suffix in IMAGE_SUFFIXES and suffix not in VIDEO_SUFFIXES)


def _read_images(path: Path) -> Generator[Frame, None, None]:
    shape = None
    for file in frame_files(path):
        frame = read_image(file)
        shape = shape or frame.shape
        if frame.shape != shape:
            raise InputError(
                f"{file} is {frame.shape[1]}x{frame.shape[0]}, but the frames before it are {shape[1]}x{shape[0]}.",
                "The frames of a video must have one size: resize it, or move it out of the folder.",
            )
        yield frame


@contextmanager
def _open(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    if not path.is_file():
        raise InputError(f"{path} does not exist.", "Give a video file, or a folder with one image for each frame.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty (0 bytes).", "Copy it again.")
    try:
        # An absolute path cannot be taken for a URL, and the whitelist keeps a playlist from fetching one.
        container = av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="replace")
    except PermissionError:
        raise InputError(f"{path} is not readable by you.", "Check its permissions.") from None
    except av.FFmpegError as error:
        raise InputError(f"{path} cannot be read as a video ({error.strerror}).", _DAMAGED) from None
    with container:
        # Cover art is stored as a video stream of one frame.
        streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams:
            raise InputError(f"{path} has no video stream.", "Check that it is not a sound file.")
        stream = streams[0]
        if stream.codec_context is None:
            raise InputError(f"{path} uses a codec that PyAV cannot decode.", "Re-encode it as H.264 with ffmpeg.")
        if stream.width * stream.height > MAX_FRAME_PIXELS:
            raise InputError(
                f"{path} has frames of {stream.width}x{stream.height}, above the limit of {MAX_FRAME_PIXELS:,} pixels.",
                "Scale it down with ffmpeg.",
            )
        yield container, stream


def _decode(path: Path) -> Generator[Frame, None, None]:
    count = 0
    size: tuple[int, int] | None = None
    with _open(path) as (container, stream):
        # Decoding several frames at once would be faster, but it swallows the error of a file that was cut short.
        stream.thread_type = "SLICE"
        try:
            for frame in container.decode(stream):
                # Like ffmpeg, scale to the first frame's size when a stream changes its own.
                size = size or (frame.width, frame.height)
                yield _upright(frame, size)
                count += 1
        except av.FFmpegError as error:
            raise InputError(
                f"{path} cannot be decoded past its first {count} frames ({error.strerror}).", _DAMAGED
            ) from None
    if count == 0:
        raise InputError(f"{path} has no frames.", _DAMAGED)


def _upright(frame: av.VideoFrame, size: tuple[int, int]) -> Frame:
    pixels = frame.to_ndarray(format="rgb24", width=size[0], height=size[1], interpolation="BICUBIC")
    display = frame.side_data.get("DISPLAYMATRIX")
    if display is not None:
        # `frame.rotation` would miss mirrored video. The matrix shows a stored (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(display), dtype=np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels, dtype=np.uint8)
