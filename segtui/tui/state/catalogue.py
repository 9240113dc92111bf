"""The presets that the launcher offers, and which of them can't run here."""

from __future__ import annotations

from dataclasses import dataclass, replace

from segtui.config.presets import Preset, list_presets, load_preset
from segtui.errors import SegtuiError

FIRST = "quickstart"
OWN_COMMAND = Preset("command").override(
    {"workload": "command", "description": "Your own command, unmodified, such as python train.py"}
)


@dataclass(frozen=True)
class PresetEntry:
    name: str
    preset: Preset | None  # None if its file is broken
    why_not: str | None = None
    fillable: bool = False  # all that it lacks is an option, which the form asks for
    checked: bool = False


def offers() -> list[PresetEntry]:
    """Quickly, and so unchecked."""
    found = []
    for name in sorted(list_presets(), key=lambda name: name != FIRST):
        try:
            found.append(PresetEntry(name, load_preset(name)))
        except SegtuiError as error:
            found.append(PresetEntry(name, None, str(error), checked=True))
    return [*found[:1], PresetEntry("your command", OWN_COMMAND, checked=True), *found[1:]]


def checked(offer: PresetEntry) -> PresetEntry:
    """This imports the offer's workload."""
    from segtui.launch.availability import why_not

    if offer.checked or offer.preset is None:
        return offer
    reason = why_not(offer.preset)
    return replace(offer, why_not=reason, fillable=bool(reason) and _lacks_only_options(offer.preset), checked=True)


def _lacks_only_options(preset: Preset) -> bool:
    from segtui.config.resolve import OptionError, resolve
    from segtui.launch.availability import missing_device

    try:
        resolve(preset, preflight=False)
    except SegtuiError as error:
        return isinstance(error, OptionError) and not missing_device(str(preset.values.get("device", "auto")))
    return False
