"""Tables of options, from their pydantic models. An option that several workloads share is listed once."""

from collections.abc import Iterable

from scripts.reference.markdown import code, table
from segtui.config import tables
from segtui.config.describe import OptionInfo, as_typed, describe_options
from segtui.config.registry import get_workload

# A group holds the options that all its workloads have, with the same type, default and description.
GROUPS = {
    "label": ("check-data", "train", "evaluate", "finetune", "label"),
    "item": ("predict", "segment"),
    "video": ("track", "frame-latency"),
    "script": ("command", "probe"),
}
UNITS = {
    "size": {"GB": 10**9, "GiB": 2**30, "MB": 10**6, "MiB": 2**20},
    "duration": {"h": 3600, "m": 60, "s": 1},
}


def _default(option: OptionInfo) -> str:
    if option.required:
        return "needed"
    if option.default in (None, [], {}):
        return ""
    for unit, size in UNITS.get(option.kind, {}).items():
        if not isinstance(option.default, str) and option.default and option.default % size == 0:
            return f"`{option.default // size:g}{unit}`"
    return f"`{as_typed(option.default)}`"


def _table(options: Iterable[OptionInfo]) -> str:
    rows = [
        (f"`{each.name}`", code(each.choices) if each.kind == "choice" else each.kind, _default(each), each.description)
        for each in options
    ]
    return table(["option", "takes", "default", "meaning"], rows)


def _options(workload: str) -> list[OptionInfo]:
    return describe_options(get_workload(workload).options)


def _shared(group: str) -> list[OptionInfo]:
    first, *others = map(_options, GROUPS[group])
    return [option for option in first if all(option in other for other in others)]


def shared_options(group: str) -> str:
    return f"These are options of {code(GROUPS[group])}.\n\n{_table(_shared(group))}"


def own_options(workload: str) -> str:
    groups = [group for group, members in GROUPS.items() if workload in members]
    shared = [option for group in groups for option in _shared(group)]
    links = "".join(f"It takes the [{group} options](#{group}-options), and these:\n\n" for group in groups)
    return links + _table(option for option in _options(workload) if option not in shared)


def settings(model: str) -> str:
    """A part of a preset that every workload has, by the name of its model."""
    return _table(describe_options(getattr(tables, model)))
