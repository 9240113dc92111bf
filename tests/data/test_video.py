import av
import numpy as np
import pytest
from PIL import Image

from segtui.data.video import FrameReader, first_frame, read_frames, video_info
from segtui.errors import InputError


def write_clip(path, frames, *, rotation=0, hflip=False, options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "0"})
        stream.height, stream.width = frames[0].shape[:2]
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def corner_frame():
    frame = np.zeros((32, 48, 3), np.uint8)
    frame[:8, :16] = 255
    return frame


@pytest.mark.parametrize("name", ["plain", "rotated-90", "rotated-180", "rotated-270"])
def test_frames_look_as_ffmpeg_shows_them(test_data, name):
    folder = test_data / "awkward-clips"
    shown = np.asarray(Image.open(folder / f"{name}.frame0.png").convert("RGB"))
    frame = first_frame(folder / f"{name}.mp4")
    assert frame.shape == shown.shape
    assert np.abs(frame.astype(int) - shown).mean() < 1.5


@pytest.mark.parametrize("name", ["plain.mp4", "ten-bit.mp4", "odd-size.mkv", "variable-rate.mp4", "rotated-90.mp4"])
def test_each_stored_frame_comes_once_as_eight_bit_rgb(test_data, name):
    frames = list(read_frames(test_data / "awkward-clips" / name))
    assert len(frames) == 12
    assert all(f.dtype == np.uint8 and f.shape[2] == 3 and f.flags.c_contiguous for f in frames)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("empty.mp4", "empty"),
        ("audio-only.mp4", "no video stream"),
        ("truncated.mp4", "cut short"),
        ("no.mp4", "exist"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(test_data, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        list(read_frames(test_data / "awkward-clips" / name))


def test_a_file_cut_in_the_middle_is_not_taken_for_a_shorter_video(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (20, 32, 48, 3), dtype=np.uint8)
    clip = write_clip(tmp_path / "cut.mp4", list(noise), options={"movflags": "faststart"})
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        list(read_frames(clip))


@pytest.mark.parametrize(
    ("rotation", "hflip", "shown"),
    [(90, False, np.rot90), (-90, False, lambda f: np.rot90(f, -1)), (0, True, np.fliplr)],
)
def test_the_display_matrix_is_applied(tmp_path, rotation, hflip, shown):
    clip = write_clip(tmp_path / "a clip: é.mp4", [corner_frame()], rotation=rotation, hflip=hflip)
    assert np.array_equal(first_frame(clip) > 127, shown(corner_frame()) > 127)


def test_a_folder_is_read_in_natural_order_up_to_the_limit(tmp_path):
    for number in (10, 2, 1):
        Image.new("L", (6, 4), number).save(tmp_path / f"frame{number}.png")
    assert [f[0, 0, 0] for f in read_frames(tmp_path)] == [1, 2, 10]
    assert [f[0, 0, 0] for f in read_frames(tmp_path, limit=2)] == [1, 2]
    assert video_info(tmp_path).frames == 3


def test_a_frame_of_another_size_is_named(tmp_path):
    Image.new("L", (6, 4)).save(tmp_path / "1.png")
    Image.new("L", (4, 6)).save(tmp_path / "2.png")
    with pytest.raises(InputError, match=r"2\.png is 4x6"):
        list(read_frames(tmp_path))


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no images"):
        first_frame(tmp_path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_any_frame_is_read_by_the_number_that_it_has_in_order(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream("mpeg2video" if name == "a.ts" else "mpeg4", 25, options={"bf": "2", "g": "20"})
        stream.width = stream.height = 96
        for number in range(96):
            pixels = np.zeros((96, 96, 3), np.uint8)
            pixels[:, number] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    frames, reader = list(read_frames(tmp_path / name)), FrameReader(tmp_path / name)
    for number in (70, 3, 4, 95, 41, 41, 0, 59):
        np.testing.assert_array_equal(reader.read(number), frames[number])
    with pytest.raises(InputError, match="has no frame 96"):
        reader.read(96)
    reader.close()
