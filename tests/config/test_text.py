import pytest

from segtui.config.text import decode_text
from segtui.errors import InputError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
TEXTS = [
    "sky\n€5 – “x”\nroad\n",
    "é\né2\né3\n",
    'patterns = ["(?P<loss>[\\d.]+)$^%&*#@!~~||<>{}"]  # µm\n',
    "# encoding: cp1252\nGröße\n",
    "img_1\n" * 900 + "café\n",
]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    assert decode_text(text.replace("\n", "\r\n").encode(encoding), "file") == text


@pytest.mark.parametrize("text", ["", "Ø ±2°\n", "Ã\nÃ2\nÃ3\n", "道路", "дорога\n", "🙂"])
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode_text(text.encode(), "file") == text


def test_a_picture_is_not_text():
    with pytest.raises(InputError, match="file is not a text file"):
        decode_text(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "file")
