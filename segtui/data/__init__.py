"""Images, masks, video and `RingLoader`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segtui.data.ring.loader import RingLoader

__all__ = ["RingLoader"]


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that reading an image does not cost an import of torch.
    if name == "RingLoader":
        from segtui.data.ring.loader import RingLoader

        return RingLoader
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
