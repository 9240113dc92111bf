"""The variables that a user's command was started with, kept so that a resume from another shell runs the same thing.

Only paths and small numbers are stored as they are. Any other text may be a secret that nobody recognised, so it is
stored as a digest, which can tell that it differs and can't bring it back. Of a known secret only the name is stored.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Mapping

from segtui.errors import InputError
from segtui.record.secrets.marks import conceal, holds_secret
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import PROFILED, Spec
from segtui.units import some_names

# These describe a login, a terminal or a scheduler's job, so a resume takes them from the shell that it is typed in.
# A pattern that also fits a user's own name, as WINDOW.* fits WINDOW_SIZE, would drop that without a word.
_OF_THE_LOGIN = re.compile(
    r"(?:SEGTUI|SSH|MOSH|TMUX|ZELLIJ|VTE|KITTY|ITERM|WEZTERM|GHOSTTY|ALACRITTY|KONSOLE|GNOME|VSCODE|STARSHIP|ATUIN|P9K"
    r"|SUDO|XDG_SESSION|DBUS|GPG|SYSTEMD|SLURM|SLURMD|SRUN|PMI|PMIX|BASH_FUNC|TERM_PROGRAM|LC_TERMINAL|)_.*"
    r"|TMUX|ZELLIJ|STY|WINDOWID|TERM|TERM_PROGRAM|TERM_SESSION_ID|TERMINFO|TERMCAP|COLORTERM|WT_SESSION|WT_PROFILE_ID"
    r"|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|XDG_SEAT|XDG_VTNR|DESKTOP_SESSION|SECURITYSESSIONID|KRB5CCNAME"
    r"|SHELL|SHLVL|PWD|OLDPWD|PS[0-4]|PROMPT_COMMAND|HIST(?:SIZE|FILE|FILESIZE|CONTROL|TIMEFORMAT)|LINES|COLUMNS"
    r"|LS_COLORS|LESS(?:OPEN|CLOSE)?|LANG|LANGUAGE|LC_(?:ALL|CTYPE|COLLATE|MESSAGES|MONETARY|NUMERIC|TIME|TERMINAL)"
    r"|LC_(?:ADDRESS|IDENTIFICATION|MEASUREMENT|NAME|PAPER|TELEPHONE)|MAIL|MOTD_SHOWN|HOSTNAME|TMPDIR|EDITOR|VISUAL|PAGER"
    r"|BROWSER|GIT_ASKPASS|INVOCATION_ID|JOURNAL_STREAM"
    r"|CONDA_DEFAULT_ENV|CONDA_PROMPT_MODIFIER|VIRTUAL_ENV_PROMPT"  # only labels: CONDA_PREFIX and PATH do the work
)
_SMALL_NUMBERS = re.compile(r"(?i:true|false)?|(?:-?\d{1,4}(?:\.\d+)?(?:e-?\d+)?(?:,|$))+")
_WHICH_GPUS = "CUDA_VISIBLE_DEVICES"


def _digest(value: str, salt: str) -> str:
    return hashlib.sha256(os.fsencode(salt + value)).hexdigest()


def _is_plain(name: str, value: str) -> bool:
    paths = name.endswith("PATH") or (value.startswith("/") and os.path.exists(value))  # noqa: PTH110 (never raises)
    return bool(paths or _SMALL_NUMBERS.fullmatch(value))


def _programs(spec: Spec, environment: Mapping[str, str]) -> dict[str, str | None]:
    """Where PATH finds the command's program, and the Python that a shell script would start."""
    command = spec.options["command"]
    names = {"python", "python3", *([] if isinstance(command, str) or "/" in command[0] else command[:1])}
    return {name: shutil.which(name, path=environment.get("PATH")) for name in sorted(names)}


def remember_environment(folder: RunFolder, spec: Spec, environment: Mapping[str, str]) -> None:
    if spec.workload not in PROFILED:
        return
    salt = os.urandom(16).hex()
    own = {name: value for name, value in environment.items() if not _OF_THE_LOGIN.fullmatch(name)}
    secret = [name for name, value in own.items() if holds_secret(name, value)]
    plain = {name: value for name, value in own.items() if name not in secret and _is_plain(name, value)}
    values = {name: value for name, value in conceal(plain).items() if value == plain[name]}
    digests = {name: _digest(value, salt) for name, value in own.items() if name not in secret and name not in values}
    stored = {"values": values, "digests": digests, "salt": salt, "secrets": secret}
    with contextlib.suppress(OSError):  # without it a resume is refused, which is no reason not to start
        write_json(folder.environment_file, stored | {"programs": conceal(_programs(spec, environment))}, private=True)


def remembered_environment(folder: RunFolder, spec: Spec, present: Mapping[str, str]) -> dict[str, str]:
    """The environment of the run's start. Refuses if `present` lacks something that is needed to rebuild it."""
    override = f"`segtui resume {folder.id} --current-env` runs it with this shell's variables instead."
    if (stored := read_json(folder.environment_file)) is None:
        raise InputError(f"{folder.id} has no record that you can read of the variables that it ran with.", override)
    needed = [*stored["digests"], *stored["secrets"]]
    environment = {name: value for name, value in present.items() if name in needed or _OF_THE_LOGIN.fullmatch(name)}
    environment |= stored["values"]
    if _WHICH_GPUS in present:  # where a run goes on is the user's or the scheduler's choice
        environment[_WHICH_GPUS] = present[_WHICH_GPUS]
    needed = [name for name in needed if name != _WHICH_GPUS or name not in present]
    differences = [f"{name} is no longer set" for name in needed if name not in present]
    differences += [
        f"{name} has another value"
        for name, digest in stored["digests"].items()
        if name in needed and name in present and _digest(present[name], stored["salt"]) != digest
    ]
    programs = conceal(_programs(spec, environment))
    differences += [
        f"{name} was {then} and is now {programs.get(name) or 'not found'}"
        for name, then in stored["programs"].items()
        if then and programs.get(name) != then
    ]
    if differences:
        raise InputError(
            f"This shell differs from the one that started {folder.id}: {some_names(differences, 12)}.",
            f"Put that back and try again, or {override}",
        )
    return environment
