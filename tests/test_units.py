import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui import units


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), (" 1.5 gib ", 1.5 * 2**30), ("512M", 512e6), (4096, 4096), ("1e9", 1e9)]
)
def test_sizes(text, size):
    assert units.parse_bytes(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"), [("8h", 28800), ("1h 30m", 5400), (90, 90), ("2 Days", 172800), ("1-01:00:30", 90030)]
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "1,5GB", "1h30", "lots", "1e999", True, "nan"])
@pytest.mark.parametrize("parse", [units.parse_bytes, units.parse_duration, units.parse_fraction])
def test_ambiguous_amounts_are_refused(parse, text):
    with pytest.raises(ValueError, match="write one such as"):
        parse(text)


@given(st.text() | st.text("0123456789.e+-:% kmgibhsd,"))
def test_any_text_gives_an_amount_or_a_clear_error(text):
    for parse in (units.parse_bytes, units.parse_duration, units.parse_fraction):
        try:
            assert 0 <= parse(text) < math.inf
        except ValueError as error:
            assert "write one such as" in str(error)


@given(st.integers(0, 10**14))
def test_a_shown_size_reads_back_to_three_digits(size):
    assert units.parse_bytes(units.format_bytes(size)) == pytest.approx(size, rel=0.005)


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("peak_bytes", 1_900_000_000, "1.90 GB"),
        ("bytes_per_s", 5e8, "500 MB/s"),
        ("samples_per_s", 12.345, "12.3"),
        ("frame_ms.p95", 1500, "1.5 s"),
        ("estimate_s", {"median": 7200, "low": 3599.9, "high": 90000}, "2h 00m (1h 00m to 1d 01h)"),
        ("loss", math.nan, "nan"),
        ("gpu_bytes", None, "n/a"),
    ],
)
def test_a_value_takes_its_unit_from_its_name(name, value, shown):
    assert units.format_value(name, value) == shown
