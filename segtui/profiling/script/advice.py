"""What to try, given a profile."""

from __future__ import annotations

from segtui.profiling.script.split import Split
from segtui.record.schema.profile import HotLine, Profile, line_name
from segtui.system.machine import usable_cores
from segtui.units import format_duration

NOTABLE = 0.15  # of a step, or of the whole time
LONG_STARTUP_S = 60
TUNE = "`segtui probe --set tune=true -- COMMAND` measures loader settings on the unedited script."


def _look_at(line: HotLine | None, text: str) -> list[str]:
    return [text.format(line_name(line))] if line and line["share"] >= NOTABLE else []


def _for_input(profile: Profile, split: Split, hottest: HotLine | None) -> list[str]:
    found = _look_at(hottest, "Make {} cheaper: cache what it reads, or move the data to a local disk.")
    if (loader := profile["loader"]) is None:
        return [*found, "Load batches ahead in other processes, as a DataLoader with num_workers does."]
    workers, cores = loader["num_workers"], max(usable_cores() // max(len(profile["ranks"]), 1), 1)
    if not workers:
        found.insert(0, f"The loader has no workers, so each step stops to load: try num_workers={min(cores, 8)}.")
    elif split.first_wait_s > 0.5 * split.parts["data_s"] and not loader["persistent_workers"]:
        found.insert(0, "Most of the wait comes as each epoch starts its workers: try persistent_workers=True.")
    else:
        crowded = f" With {cores} cores, that helps only if they wait on a disk." * (workers >= cores)
        found.insert(0, f"The loader's workers can't keep up: try num_workers={2 * workers}.{crowded}")
    if str(profile["device"]).startswith("cuda") and not loader["pin_memory"]:
        found.append("Set pin_memory=True, and copy batches with non_blocking=True.")
    return [*found, TUNE]


def _for_lost_time(split: Split, hottest: HotLine | None) -> list[str]:
    if split.predicts:
        return [
            "Read and save in other threads or processes while the model works.",
            *_look_at(hottest, "Look first at {}."),
        ]
    whole = split.in_steps_s + split.validation_s + split.between_s
    sinks = (
        (split.validation_s, "Validation takes {} of the time: run it less often, or on fewer images."),
        (split.between_s, "{} of the time passes between epochs or after the last step: save and plot less often."),
        (split.parts["rest_s"], "{} of the time goes to other work in the loop: log, save and measure less often."),
    )
    found = [text.format(f"{s / whole:.0%}") for s, text in sorted(sinks, reverse=True) if s >= NOTABLE * whole]
    return found + _look_at(hottest, "Look first at {}.")


def _for_compute(profile: Profile, split: Split) -> list[str]:
    if profile["device"] == "cpu":
        return ["It runs on the CPU. A GPU, a smaller model or smaller images would be faster."]
    found = ["Try mixed precision, torch.compile and channels_last, if it does not use them yet."]
    if split.parts["optimizer_s"] > NOTABLE * split.in_steps_s:
        found.append("The optimiser is a large part of a step: try fused=True, or a larger batch.")
    return found


def advice_for(profile: Profile, split: Split, outside: HotLine | None) -> list[str]:
    """`split` is the slow rank's, if there is one. `outside` is the hottest line at which the model is not at work."""
    match profile["verdict"]:
        case "input-bound":
            lines = sorted(profile["hot_lines"], key=lambda line: not line["in_worker"])  # theirs are the wait
            found = _for_input(profile, split, next(iter(lines), None))
        case "outside-steps":
            found = _for_lost_time(split, outside)
        case "slow-rank":
            causes = {
                "data_s": "waits for data: look at its share of the dataset, its disk and its loader workers",
                "forward_s": "is slow in the forward pass: look for larger inputs, or a hot or shared device",
                "rest_s": "does other work between steps: have it log and save less often",
            }
            found = [f"Rank {split.rank or 0} {causes[max(causes, key=lambda part: split.parts[part])]}."]
        case _:
            found = _for_compute(profile, split)
    if (startup := profile["startup_s"] or 0) > max(LONG_STARTUP_S, split.in_steps_s):
        found.append(f"Start-up took {format_duration(startup)}, longer than all the steps since.")
    return found
