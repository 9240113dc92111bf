import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import resvg_py
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rich.segment import Segment
from rich.style import Style

from segtui.errors import InputError
from segtui.report.picture import drawn_by_us, render_png, save_picture
from segtui.report.picture.insets import ZOOM
from segtui.report.picture.shapes import HEIGHT, WIDTH
from segtui.report.picture.window import BAR, PADDING, render_svg

WHITE = Style(color="#ffffff", bgcolor="#000000")


def screen(*lines, style=WHITE):
    return [[Segment(line, style)] for line in lines]


def ink(rows, columns):
    """The brightness of the first columns of the screen, without the window around it."""
    pixels = np.asarray(Image.open(io.BytesIO(render_png(rows, ""))).convert("L"))
    return pixels[(BAR + PADDING) * ZOOM : -PADDING * ZOOM, PADDING * ZOOM :][:, : columns * WIDTH * ZOOM]


def test_the_svg_shows_its_letters_to_a_renderer_with_no_fonts():
    def lit(text):
        png = resvg_py.svg_to_bytes(svg_string=render_svg(screen(text), ""), skip_system_fonts=True)
        return (np.asarray(Image.open(io.BytesIO(bytes(png))).convert("L"))[BAR:] > 128).sum()

    assert lit("    ") == 0
    assert lit("Loss") > 50
    assert lit("✔○◐⏎") > 50


def test_the_svg_refers_to_nothing_outside_itself():
    svg = render_svg(screen("loss ⣿ █ ╭ 日"), "title")
    assert not re.search(r'url\(|@import|@font-face|href="[^#]', svg)


def test_bold_is_heavier():
    assert ink(screen("loss", style=WHITE + Style(bold=True)), 4).sum() > 1.15 * ink(screen("loss"), 4).sum()


def test_blocks_and_lines_have_no_seams():
    assert ink(screen("████", "████"), 4).min() == 255
    assert ink(screen("─┼━═"), 3)[HEIGHT * ZOOM // 2].min() == 255
    assert ink(screen("│", "├", "│"), 1)[:, WIDTH * ZOOM // 2].min() == 255


def test_each_braille_dot_is_in_its_place():
    for character, place in zip("⠁⠈⠂⠐⠄⠠⡀⢀", range(8), strict=True):
        eighths = ink(screen(character), 1).reshape(4, -1, 2, WIDTH * ZOOM // 2).sum(axis=(1, 3))
        assert np.flatnonzero(eighths).tolist() == [place]


def test_every_drawing_character_draws_something():
    characters = "".join(map(chr, range(0x2500, 0x25A0)))
    each = ink(screen(characters), len(characters)).reshape(HEIGHT * ZOOM, len(characters), -1)
    assert each.max(axis=(0, 2)).min() > 0


@pytest.mark.parametrize("before", ["日本", "e\u0301e\u0301ab", "😀ab"])
def test_wide_and_combining_characters_keep_their_columns(before):
    assert ink(screen(before + "█"), 5)[:, 4 * WIDTH * ZOOM :].min() == 255


def test_reverse_swaps_the_colours_and_conceal_hides_the_text():
    row = [Segment(" ", WHITE + Style(reverse=True)), Segment("secret", WHITE + Style(conceal=True))]
    assert ink([row], 1).min() == 255
    assert "secret" not in render_svg([row], "")


def test_markup_stays_text():
    root = ElementTree.fromstring(render_svg(screen("</text><script>alert(1)</script>&amp;"), "<script>"))
    assert not [element for element in root.iter() if "script" in element.tag]
    assert "</text><script>alert(1)</script>&amp;" in "".join(root.itertext())


@given(st.lists(st.text(st.characters(exclude_categories=()), max_size=20), max_size=3), st.text(max_size=40))
def test_any_text_gives_valid_xml(lines, title):
    assert ElementTree.fromstring(render_svg(screen(*lines), title).encode()).tag.endswith("svg")


def test_the_extension_picks_the_format(tmp_path):
    save_picture(screen("a"), tmp_path / "new folder" / "a.PNG", "t")
    save_picture(screen("a"), tmp_path / "a.svg", "t")
    assert Image.open(tmp_path / "new folder" / "a.PNG").format == "PNG"
    assert (tmp_path / "a.svg").read_text().startswith("<svg")
    with pytest.raises(InputError, match=r"\.png or \.svg"):
        save_picture(screen("a"), tmp_path / "a.jpg", "t")
    with pytest.raises(InputError, match="Can't write"):
        save_picture(screen("a"), tmp_path / "a.svg" / "b.svg", "t")


def test_our_pictures_are_told_from_a_users_own(tmp_path):
    for name in ("ours.png", "ours.svg"):
        save_picture(screen("a"), tmp_path / name, "t")
    Image.open(tmp_path / "ours.png").verify()
    Image.new("RGB", (4, 4)).save(tmp_path / "theirs.png")
    (tmp_path / "theirs.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"><title>segtui</title></svg>')
    assert {path.name for path in tmp_path.iterdir() if drawn_by_us(path)} == {"ours.png", "ours.svg"}
    assert not drawn_by_us(tmp_path / "missing.png")
