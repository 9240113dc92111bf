"""The little Markdown that the generated tables need."""

from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)
