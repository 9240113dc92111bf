import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from segtui.data.images import list_images, read_image
from segtui.data.masks import read_mask
from segtui.data.overlay import overlay
from segtui.errors import InputError

GREY = np.tile(np.linspace(0, 255, 32).astype(np.uint8), (16, 1))
COLOUR = np.dstack([GREY, GREY[:, ::-1], np.full_like(GREY, 90)])


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY[..., None]),
        ("16-bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("16-bit-big-endian.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), GREY[..., None]),
        ("12-bit.tif", Image.fromarray(GREY.astype(np.uint16) * 16), GREY[..., None]),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255), GREY[..., None]),
        ("signed.tif", Image.fromarray(GREY.astype(np.int32) * 8 - 1000), GREY[..., None]),
        ("rgba.png", Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        ("palette.png", Image.fromarray(COLOUR).quantize(64), COLOUR),
        ("cmyk.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("cmyk.JPG", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    ],
)
def test_every_kind_of_image_is_8_bit_rgb(tmp_path, name, picture, expected):
    picture.save(tmp_path / name, quality=100) if name.endswith("JPG") else picture.save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert (image.shape, image.dtype) == ((16, 32, 3), np.uint8)
    assert np.abs(image.astype(int) - expected).max() <= 2


def test_all_eight_orientations_come_out_upright(test_data):
    first, *others = (read_image(path)[::8, ::8].astype(int) for path in list_images(test_data / "exif"))
    assert len(others) == 7
    assert all(other.shape == first.shape and np.abs(other - first).mean() < 5 for other in others)


@pytest.mark.parametrize("name", ["turned.png", "turned.tif"])
def test_orientation_is_applied_once(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / name, exif=exif)
    assert np.array_equal(read_image(tmp_path / name), COLOUR)


def test_faulty_exif_does_not_make_a_picture_damaged(tmp_path):
    orientation, resolution_as_text = struct.pack("<HHII", 0x112, 3, 1, 6), struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "ill-typed.png", exif=exif)
    Image.fromarray(COLOUR).save(tmp_path / "unreadable.png", exif=b"Exif\0\0nonsense")
    assert all(np.array_equal(read_image(path), COLOUR) for path in tmp_path.iterdir())


@pytest.mark.parametrize("side", [13_200, 60_000])
def test_a_decompression_bomb_is_refused_unread(tmp_path, side):
    Image.new("1", (8, 8)).save(tmp_path / "bomb.png")
    data = bytearray((tmp_path / "bomb.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "bomb.png").write_bytes(data)
    with pytest.raises(InputError, match="170 million pixels"):
        read_image(tmp_path / "bomb.png")


@pytest.mark.filterwarnings("ignore")
@given(
    kind=st.sampled_from(["PNG", "JPEG", "BMP"]), at=st.integers(30, 300), junk=st.binary(max_size=8), cut=st.booleans()
)
def test_a_damaged_file_gives_a_picture_or_names_itself(tmp_path_factory, kind, at, junk, cut):
    Image.fromarray(COLOUR).save(buffer := io.BytesIO(), format=kind)
    data, path = buffer.getvalue(), tmp_path_factory.getbasetemp() / "damaged.png"
    path.write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    for read, dimensions in ((read_image, 3), (read_mask, 2)):
        try:
            assert read(path).ndim == dimensions
        except InputError as error:
            assert "damaged.png" in error.message


def test_listing_is_in_natural_order_without_hidden_files(tmp_path):
    for name in ["f10.PNG", "f2.jpg", "F1.Tiff", ".f0.png", "._f2.jpg", "Thumbs.db", "sub/a.png", "__MACOSX/a.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert [path.name for path in list_images(tmp_path)] == ["F1.Tiff", "f2.jpg", "f10.PNG"]
    assert [path.name for path in list_images(tmp_path, recursive=True)] == ["F1.Tiff", "f2.jpg", "f10.PNG", "a.png"]


def test_an_overlay_colours_objects_and_nothing_else():
    image, ids = np.full((8, 12, 3), 100, np.uint8), np.zeros((8, 12), np.int32)
    ids[1:6, 1:5], ids[1:6, 6:11], ids[7] = 1, 300, -1
    drawn = overlay(image, ids)
    assert np.array_equal((drawn != image).any(axis=2), ids > 0)
    assert len({tuple(drawn[3, x]) for x in (1, 3, 6, 8)}) == 4  # each object's outline and inside
    assert (image == 100).all()
