"""Finds workloads: the folders of `segtui/workloads/`, then the entry point group `segtui.workloads`."""

from __future__ import annotations

from pathlib import Path

from segtui.config.install import is_complete, not_installed, require_complete
from segtui.config.workload import Workload, load_named
from segtui.errors import InputError, UnavailableError, did_you_mean
from segtui.record.storage.spec import PROFILED

GROUP = "segtui.workloads"


def _built_in() -> dict[str, str]:
    folders = (file.parent.name for file in (Path(__file__).parent.parent / "workloads").glob("*/__init__.py"))
    return {folder.replace("_", "-"): f"{GROUP}.{folder}:WORKLOAD" for folder in folders}


def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow, so only when a name is not built in

    return {point.name: point.value for point in entry_points(group=GROUP)}


def workload_names() -> list[str]:
    """Listed without importing any."""
    return sorted({**_installed(), **_built_in()})


def _needs_libraries(name: str) -> bool:
    """Every built-in workload needs the complete install, but for those that run the user's own command."""
    return name not in PROFILED and name in _built_in()


def lacks_libraries(name: str) -> bool:
    return not is_complete() and _needs_libraries(name)


def require_libraries(name: str) -> None:
    if _needs_libraries(name):
        require_complete(f'The workload "{name}"')


def get_workload(name: str) -> Workload:
    if target := _built_in().get(name):
        try:
            return load_named(target)
        except ModuleNotFoundError as error:
            raise not_installed(error) from error
    if (target := _installed().get(name)) is None:
        names = workload_names()
        raise InputError(
            f'There is no workload "{name}".', did_you_mean(name, names) or f"There are: {', '.join(names)}."
        )
    try:
        workload = load_named(target)
    except Exception as error:
        raise UnavailableError(f'The workload "{name}" ({target}) does not load: {error}.') from error
    if not isinstance(workload, Workload):
        raise UnavailableError(f'The entry point "{name}" ({target}) is not a segtui Workload.')
    return workload
