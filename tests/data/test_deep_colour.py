import struct
import zlib

import av
import numpy as np
import pytest
from PIL import Image

from segtui.data.images import read_image
from segtui.data.masks import read_mask

IDS = np.zeros((24, 32), np.int32)
IDS[2:10, 3:14], IDS[12:20, 16:30] = 1, 2


def save(path, pixels, orientation=None):
    """Pillow can't write 16-bit colour."""
    encoder = av.CodecContext.create(path.suffix[1:], "w")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt = "rgb48le" if path.suffix == ".tiff" else "rgb48be"
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint16), format=encoder.pix_fmt)
    data = b"".join(bytes(packet) for packet in [*encoder.encode(frame), *encoder.encode(None)])
    if orientation:
        exif = Image.Exif()
        exif[0x0112] = orientation
        chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
        data = data[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", ["png", "tiff", "ppm"])
@pytest.mark.parametrize(
    "colours",
    [
        [(1, 1, 1), (2, 2, 2)],
        [(0, 1, 0), (2, 0, 0)],
        [(0, 0, 300), (0, 0, 301)],
        [(0, 0, 7), (65535, 0, 0)],
        [(0, 65535, 0), (65535, 0, 0)],
    ],
    ids=str,
)
def test_a_mask_keeps_ids_that_differ_only_in_the_low_byte(tmp_path, suffix, colours):
    pixels = np.array([(0, 0, 0), *colours])[IDS]
    assert np.array_equal(read_mask(save(tmp_path / f"mask.{suffix}", pixels)), IDS)


def test_a_mask_is_turned_upright(tmp_path):
    path = save(tmp_path / "mask.png", np.dstack([IDS] * 3), orientation=6)
    assert np.array_equal(read_mask(path), np.rot90(IDS, -1))


@pytest.mark.parametrize("suffix", ["png", "tiff", "ppm"])
@pytest.mark.parametrize("top", [255, 1023, 4095, 65535])
def test_an_image_is_scaled_from_the_bits_that_it_uses(tmp_path, suffix, top):
    colours = np.array([(0, 0, 0), (255, 40, 0), (10, 128, 200)])[IDS]
    found = read_image(save(tmp_path / f"image.{suffix}", colours * top // 255))
    assert np.abs(found - colours).max() <= 1
