"""Takes the secrets out of a spec before it is stored, and refuses to start a run that lacks one."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import Any

from segtui.config.braces import fill, names_in
from segtui.errors import InputError
from segtui.record.secrets.marks import missing, move_to_environment, needed, redact
from segtui.record.storage.spec import Spec

_ESCAPED_IN_QUOTES = frozenset("'\"$`\\")


def require_secrets(spec: Spec) -> None:
    """Without its value, the job would run with the mark that stands for a secret."""
    if names := missing(asdict(spec)):
        advice = f"Set {'it' if len(names) == 1 else 'them'} and try again: `export {names[0]}=...`."
        raise InputError(f"Secrets are not stored, and this run needs the value of {' and '.join(names)}.", advice)


def _swept(command: list[str] | str, key: str, value: Any) -> Any:
    if key not in names_in(command):
        return move_to_environment(value, key)
    move_to_environment(fill(command, {key: value}))  # in `--hf-token {t}`, its place tells that it is a secret
    marked = move_to_environment(value, key)
    # A swept value is quoted for the shell while it is still a mark.
    if isinstance(command, str) and any(_ESCAPED_IN_QUOTES & set(os.environ[name]) for name in needed(marked)):
        advice = "Write the command as a list of arguments."
        raise InputError(f"A secret value of {key} holds a quote, $ or \\, which a shell line would alter.", advice)
    return marked


def without_secrets(spec: Spec) -> Spec:
    """The spec to store. Secrets that were typed in it reach the job through the environment."""
    require_secrets(spec)
    options = move_to_environment(spec.options)
    command = options.get("command") or []
    return replace(
        spec,
        options=options,
        sweep={key: [_swept(command, key, value) for value in values] for key, values in spec.sweep.items()},
        slurm=move_to_environment(spec.slurm),
        on_end=move_to_environment(spec.on_end),
        description=redact(spec.description),
    )
