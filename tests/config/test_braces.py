import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.config.braces import fill, names_in


def test_only_braces_that_name_a_value_are_filled():
    command = ["train", "--lr={lr}", "{Batch-Size}", "{other}", '{"lr": {lr}}', "{}", "${lr}", "{a,b}"]
    filled = ["train", "--lr=1e-4", "8", "{other}", '{"lr": 1e-4}', "{}", "${lr}", "{a,b}"]
    assert fill(command, {"lr": "1e-4", "batch_size": 8}) == filled
    assert names_in(command) == {"lr", "batch_size", "other"}


def test_a_value_is_not_searched_for_braces():
    assert fill(["{a}", "{b}"], {"a": "{b}", "b": r"\1"}) == ["{b}", r"\1"]


@pytest.mark.parametrize("word", ["{v}", "'{v}'", '"{v}"'])
@settings(max_examples=25)
@given(value=st.text(" a'\"\\$`;*#\n()"))
def test_a_shell_passes_a_value_on_as_it_is(word, value):
    line = fill(f"""printf '%s|' "it's" {word}""", {"v": value})
    assert subprocess.run(["sh", "-c", line], capture_output=True, text=True).stdout == f"it's|{value}|"
