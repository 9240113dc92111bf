"""Rewrites the option tables in docs/ from the options models: python -m scripts.option_tables"""

import re
from pathlib import Path

from segtui.config.describe import as_typed, describe_options
from segtui.config.registry import get_workload
from segtui.config.tables import Launch, Limits, Slurm

DOCS = Path(__file__).parent.parent / "docs"
SHARED = {"launch": Launch, "limits": Limits, "slurm": Slurm}
TABLE = re.compile(r"(<!-- options: ([\w-]+) -->\n).*?(<!-- /options -->)", re.S)


def table(name: str) -> str:
    rows = ["| option | takes | default | meaning |", "|---|---|---|---|"]
    for option in describe_options(SHARED.get(name) or get_workload(name).options):
        takes = ", ".join(f"`{choice}`" for choice in option.choices) if option.kind == "choice" else option.kind
        typed = "" if option.default in ([], {}) else as_typed(option.default)
        default = "needed" if option.required else typed and f"`{typed}`"
        cells = (f"`{option.name}`", takes, default, option.description)
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"


def refreshed(page: str) -> str:
    return TABLE.sub(lambda match: match[1] + table(match[2]) + match[3], page)


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        if (text := refreshed(path.read_text())) != path.read_text():
            path.write_text(text)
