"""Reads the tables of the reference, so that tests can hold them against real runs."""

import re

from scripts.reference import REFERENCE


def section(page, heading):
    """The text under a heading, as far as the next heading of any level."""
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", (REFERENCE / page).read_text(), re.S | re.M | re.I)[1]


def first_column(text, heading):
    """Each name in the first column of the tables that have this heading there, with the rest of its row."""
    rows = "".join(re.findall(rf"^\| {re.escape(heading)} \|.*\n.*\n((?:\|.*\n)+)", text, re.M))
    cells = [row.removeprefix("| ").split(" | ", 1) for row in rows.splitlines()]
    return {name: rest for first, rest in cells for name in re.findall(r"`(.+?)`", first)}


def described_results(workload):
    return first_column(section("workloads.md", workload), "result")


def assert_results_are_as_described(workload, results):
    """A result whose description starts with "Only" may be absent."""
    described, advice = described_results(workload), f"{workload} in scripts/reference/pages/workloads.md"
    unknown = set(results) - set(described)
    assert not unknown, f"describe {sorted(unknown)} under {advice}"
    absent = {name for name, text in described.items() if not text.startswith("Only")} - set(results)
    assert not absent, f"the run gave no {sorted(absent)}: see {advice}"
