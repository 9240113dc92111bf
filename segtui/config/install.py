"""What the monitor-only install leaves out, and what to say when that is needed. docs/install.md describes both."""

from __future__ import annotations

from importlib.util import find_spec

from segtui.errors import UnavailableError

_ONE_OF_EACH = ("torch", "transformers", "monai", "scipy", "av")  # enough to tell the two installs apart
_ADVICE = (
    "The monitor-only install leaves it out. For the complete one, run `pipx uninstall segtui-monitor` and then "
    "`pipx install .` in segtui's folder, or `pip install .` in a new environment."
)


def _lacking() -> str | None:
    return next((name for name in _ONE_OF_EACH if find_spec(name) is None), None)


def is_complete() -> bool:
    return _lacking() is None


def how_to_start() -> str:
    return f"Start one with `segtui {'--preset quickstart' if is_complete() else 'run -- python train.py'}`."


def require_complete(user: str) -> None:
    """`user` names what needs the model libraries."""
    if name := _lacking():
        raise UnavailableError(f"{user} needs {name}, which is not installed.", _ADVICE)


def not_installed(error: ModuleNotFoundError) -> UnavailableError:
    advice = _ADVICE if _lacking() else "Install it beside segtui."
    return UnavailableError(f"The Python module {error.name} is not installed.", advice)
