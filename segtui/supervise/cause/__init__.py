"""Why a job died: which of its processes failed first, of what, and what to try."""

from segtui.supervise.cause.diagnosis import Evidence, diagnose

__all__ = ["Evidence", "diagnose"]
