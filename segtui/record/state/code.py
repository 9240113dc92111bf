"""Which code a run used, as its result states it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segtui.record.schema.documents import Code

SHORT = 7


def code_of(recorded: Mapping[str, Any], run: Path) -> Code:
    return {
        "commit": recorded.get("commit"),
        "dirty": recorded.get("dirty"),
        "diff": str(run / recorded["diff"]) if recorded.get("diff") else None,
        "diff_sha256": recorded.get("diff_sha256"),
        "script_sha256": recorded.get("script_sha256"),
    }


def revision(code: Mapping[str, Any] | None) -> str:
    """`4f2a9c1`, or `4f2a9c1+b03e77d` with uncommitted changes. Empty outside a repository."""
    return "+".join(str(code[key])[:SHORT] for key in ("commit", "diff_sha256") if code and code.get(key))


def fingerprint(code: Mapping[str, Any] | None) -> str:
    """Equal for runs whose code is the same as far as is known."""
    script = (code or {}).get("script_sha256")
    return f"{revision(code)} {f'script {str(script)[:SHORT]}' if script else ''}".strip()


def code_facts(code: Mapping[str, Any] | None) -> dict[str, str]:
    """For the tables of versions."""
    return {"code": name} if (name := revision(code) or fingerprint(code)) else {}
