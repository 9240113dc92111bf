"""The presets that the launcher offers, and which of them can't run here."""

from __future__ import annotations

from dataclasses import dataclass, replace

from segtui.config.presets import Preset, built_in_folder, list_presets, load_preset
from segtui.config.registry import lacks_libraries
from segtui.errors import SegtuiError

START, YOURS, MEASURE, OTHER, ABSENT = "Start", "Yours", "Measure", "Other", "Not here"
# What the user wants to do, and the workloads that do it. Within each, the common ones come first.
GROUPS = {
    "Train": ("check-data", "train", "finetune"),
    "Use": ("predict", "evaluate", "segment", "track"),
    MEASURE: ("probe", "step-probe", "loader-probe", "frame-latency", "self-test"),
}
FIRST = "quickstart"
OWN_COMMAND = Preset("command").override(
    {"workload": "command", "description": "Your own command, unmodified, such as python train.py"}
)


@dataclass(frozen=True)
class ListedPreset:
    name: str
    preset: Preset | None  # None if its file is broken
    why_not: str | None = None
    fillable: bool = False  # all that it lacks is an option, which the form asks for
    checked: bool = False
    heading: str = ""  # of the group that begins with it


def _place(entry: ListedPreset) -> tuple[str, int]:
    """Its group, and its rank there. A user's presets come first in their workload's group, or go in `YOURS`."""
    preset = entry.preset
    workload = preset.workload if preset else ""
    if lacks_libraries(workload):
        return ABSENT, 0
    if entry.name == FIRST or preset is OWN_COMMAND:
        return START, entry.name != FIRST
    group = next((group for group, workloads in GROUPS.items() if workload in workloads), None)
    if preset is None or not (preset.path and preset.path.is_relative_to(built_in_folder())):
        return group or YOURS, -1
    if preset.table("sweep") or entry.name.endswith("-check"):  # an experiment on a workload, whichever that is
        return MEASURE, len(GROUPS[MEASURE])
    return (OTHER, 0) if group is None else (group, GROUPS[group].index(workload))


def offers() -> list[ListedPreset]:
    """In groups. Quickly, and so unchecked."""
    found = [ListedPreset("your command", OWN_COMMAND, checked=True)]
    for name in list_presets():
        try:
            found.append(ListedPreset(name, load_preset(name)))
        except SegtuiError as error:
            found.append(ListedPreset(name, None, str(error), checked=True))
    # A preset that is named after its workload is the plain one.
    found.sort(key=lambda entry: (_place(entry)[1], not entry.preset or entry.name != entry.preset.workload))
    groups = [(_place(entry)[0], entry) for entry in found]
    return [
        replace(entry, heading=group * (index == 0))
        for group in (START, YOURS, *GROUPS, OTHER, ABSENT)
        for index, entry in enumerate(entry for its, entry in groups if its == group)
    ]


def checked(offer: ListedPreset) -> ListedPreset:
    """This imports the offer's workload."""
    from segtui.launch.availability import why_not

    if offer.checked or offer.preset is None:
        return offer
    reason, fillable = why_not(offer.preset)
    return replace(offer, why_not=reason, fillable=fillable, checked=True)
