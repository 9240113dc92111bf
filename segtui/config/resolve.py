"""Validates a preset and turns it into the spec of a run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from segtui.config import script_sweep
from segtui.config.device import parse_device
from segtui.config.options import MissingOption, Options
from segtui.config.presets import COMMAND_LINE, SCALARS, Preset
from segtui.config.registry import get_workload, require_libraries
from segtui.config.tables import Launch, Limits, Slurm
from segtui.config.workload import Workload
from segtui.errors import InputError, did_you_mean
from segtui.record.secrets.marks import reveal
from segtui.record.storage.spec import COMMAND, Spec

MOST_RUNS = 1000
SWEEP_REPEATS = 3

Model = TypeVar("Model", bound=Options)


class OptionError(InputError):
    """Invalid values. `problems` has a message for each field, and one under "" for a rule between fields.

    `missing` names the options that are needed and were not given.
    """

    def __init__(self, message: str, problems: dict[str, str], missing: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.problems = problems
        self.missing = list(missing)


def _proper_place(name: str) -> str:
    """Advice for a key that exists, but in another part of a preset."""
    flag = f", or use --{name.replace('_', '-')}"
    if name in (*SCALARS, "extends"):
        return f"Write it at the top of a preset, above every table{flag * (name in ('device', *Launch.model_fields))}."
    if name in Limits.model_fields:
        return f"Write it under [limits], or use --set limits.{name}=..."
    return f"Write it under [slurm], or use --set slurm.{name}=..." if name in Slurm.model_fields else ""


def _missing(error: Mapping[str, Any]) -> list[str]:
    if isinstance(raised := error.get("ctx", {}).get("error"), MissingOption):
        return [raised.name]
    return [str(error["loc"][0])] if error["type"] == "missing" and len(error["loc"]) == 1 else []


def _problem(model: type[Options], owner: str, error: Mapping[str, Any]) -> str:
    name = str(error["loc"][0]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        fields = model.model_fields
        advice = did_you_mean(name, fields, likeness=0.85) or _proper_place(name) or did_you_mean(name, fields)
        advice = advice or f"It has: {', '.join(fields)}."
        return f" is not an option of {owner}. {advice}"
    if error["type"] == "missing" and len(error["loc"]) == 1:
        return f" is needed. {model.model_fields[name].description or ''} Give it with --set {name}=..."
    text = error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    if text.startswith("Input should"):
        text = f"{repr(error['input'])[:80]} {text.removeprefix('Input ').split(', unable')[0]}"
    return f": {text}" + ("" if text.endswith((".", "?")) else ".")


def _validate(
    model: type[Model], owner: str, preset: Preset, keys: Mapping[str, str], values: Mapping[str, Any]
) -> Model:
    """`keys` maps each field to the preset key that it was written under."""
    values = dict(values)
    bases = {name: preset.origins[key].base for name, key in keys.items() if key in preset.origins}
    for name, base in bases.items():
        if (located := model.located(name)) and located.kind != "in dataset":  # which needs the dataset to decide
            values[name] = located.anchor(values[name], base)
    try:
        return model.model_validate(values, context=bases)
    except ValidationError as invalid:
        lines, problems, missing = [], {}, []
        errors = invalid.errors()
        # A misspelt name also leaves its field missing: say it once.
        misspelt = any(error["type"] == "extra_forbidden" for error in errors)
        for error in errors:
            name = str(error["loc"][0]) if error["loc"] else ""
            if name not in problems and not (misspelt and error["type"] == "missing"):
                text, key = _problem(model, owner, error), keys.get(name, name)
                problems[name] = text.removeprefix(": ") if text.startswith(":") else name + text
                missing += _missing(error)
                where = preset.where(key)
                lines.append(f"{where}: {name if where == COMMAND_LINE else key}{text}" if name else where + text)
        raise OptionError("\n".join(lines), problems, missing) from None


def _table(model: type[Model], preset: Preset, table: str) -> Model:
    values = preset.table(table)
    return _validate(model, f"[{table}]", preset, {name: f"{table}.{name}" for name in values}, values)


def limits_of(preset: Preset) -> dict[str, float]:
    return _table(Limits, preset, "limits").recorded()


def _device(preset: Preset, key: str, value: object) -> str:
    try:
        return parse_device(value)
    except InputError as error:
        raise OptionError(f"{preset.where(key)}: {error}", {"device": str(error)}) from None


def workload_of(preset: Preset) -> Workload:
    try:
        return get_workload(preset.workload)
    except InputError as error:
        raise InputError(f"{preset.where('workload')}: {error.message}", error.advice) from None


def anchored(preset: Preset, key: str, model: type[Options]) -> Any:
    """A value of the preset, or the list that it sweeps, with paths that mean the same from any folder."""
    value, base = preset.values[key], preset.origins[key].base
    if not (located := model.located(key.rpartition(".")[2])):
        return value
    swept = key.startswith("sweep.") and isinstance(value, list)
    return [located.anchor(each, base) for each in value] if swept else located.anchor(value, base)


def combinations(sweep: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """A sweep's variants, in order. An empty sweep has one."""
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def _sweep(preset: Preset, repeats: int) -> dict[str, list[Any]]:
    sweep = preset.table("sweep")
    for name, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{preset.where(f'sweep.{name}')}: sweep.{name} must be a list of values, such as [1, 2].")
    if (runs := math.prod(map(len, sweep.values())) * repeats) > MOST_RUNS:
        count = f"{runs:,}" if runs <= 10**12 else "over a trillion"
        raise InputError(
            f"{preset.name}: this sweep is {count} runs, and the limit is {MOST_RUNS:,}.", "Sweep fewer values."
        )
    return sweep


def _variants(preset: Preset, workload: Workload, sweep: Mapping[str, list[Any]]) -> list[Options]:
    """The options of each combination of these swept options."""
    fixed = preset.table("options")
    keys = {key: f"options.{key}" for key in fixed} | {key: f"sweep.{key}" for key in sweep}
    owner = f'"{workload.name}"'
    return [_validate(workload.options, owner, preset, keys, {**fixed, **changes}) for changes in combinations(sweep)]


def resolve(preset: Preset, *, name: str | None = None, slurm: bool = False, preflight: bool = True) -> Spec:
    """The spec for a preset. Every variant of a sweep is validated now, before anything runs."""
    workload = workload_of(preset)
    require_libraries(workload.name)
    given = {key: preset.values[key] for key in Launch.model_fields if key in preset.values}
    launch = _validate(Launch, "a preset", preset, {key: key for key in given}, given)
    # A user's command would write each repeat over the last.
    repeats = launch.repeats or (SWEEP_REPEATS if preset.table("sweep") and workload.name != COMMAND else 1)
    sweep, cluster = _sweep(preset, repeats), _table(Slurm, preset, "slurm")
    braced = script_sweep.typed_values(preset, workload)
    sweep |= braced
    if "device" in sweep and "device" not in braced:
        sweep["device"] = [_device(preset, "sweep.device", value) for value in sweep["device"]]
    swept = {key: values for key, values in sweep.items() if key != "device" and key not in braced}
    variants = _variants(preset, workload, swept)
    if preflight and workload.preflight and not slurm:
        for options, values in itertools.product(variants, combinations(braced)):
            workload.preflight(options.model_copy(update=script_sweep.filled(workload, dict(options), values)))
    dumps = [options.model_dump(mode="json") for options in variants]
    for place, key in enumerate(swept):  # as validated, in the order written, and a value given twice stays twice
        stride = math.prod(map(len, list(swept.values())[place + 1 :]))
        sweep[key] = [dumps[index * stride][key] for index in range(len(sweep[key]))]
    ranks = cluster.nodes * cluster.tasks_per_node if slurm else launch.procs
    if ranks > 1 and not workload.shardable:
        advice = "Each rank would repeat the same work: ask for one."
        raise InputError(f'The workload "{workload.name}" can\'t be split over {ranks} ranks.', advice)
    if launch.fail_if_slower is not None and not sweep:
        raise InputError(f"{preset.where('fail_if_slower')}: fail_if_slower needs a sweep to compare.")
    if launch.fail_if_slower is not None and not launch.repeats and repeats == 1:
        advice = "Add --repeats 3, and put {repeat} in the command wherever the runs must not share a file."
        raise InputError("fail_if_slower needs repeats to tell a slower variant from noise.", advice)
    only_repeat = {"repeat": "1"} if launch.repeats == 1 and not sweep else {}  # a sweep fills in its own
    return Spec(
        workload=workload.name,
        name=name or preset.name,
        preset=str(preset.path or ""),
        description=preset.description,
        device=_device(preset, "device", preset.values.get("device", "auto")),
        options=dumps[0] | script_sweep.filled(workload, dumps[0], only_repeat),
        limits=limits_of(preset),
        sweep=sweep,
        repeats=repeats,
        fail_if_slower=launch.fail_if_slower,
        on_end=launch.on_end or None,
        slurm=cluster.model_dump(mode="json") if slurm else None,
        ranks=ranks,
        cwd=str(Path.cwd()),
        environment=_environment(workload, variants[0]),
        speed=workload.speed,
        quality=workload.quality,
        headline=list(workload.headline),
        summed=list(workload.summed),
        judge=workload.judge,
        sample_s=workload.sample_s,
    )


def _environment(workload: Workload, options: Options) -> dict[str, str]:
    return dict(workload.environment(options)) if workload.environment else {}


def options_of(spec: Spec) -> Options:
    """A stored spec's options as their model. Files that they name may have gone since."""
    workload = get_workload(spec.workload)
    stored = workload.options.stored_defaults | reveal(spec.options)
    return _validate(workload.options, f'"{workload.name}"', Preset(spec.name), {}, stored)


def variant_spec(sweep: Spec, changes: Mapping[str, Any], parent: str, repeat: int = 1) -> Spec:
    """The ordinary run for one of `combinations(sweep.sweep)`."""
    workload = get_workload(sweep.workload)
    braced = script_sweep.braced_keys(workload, sweep.options, sweep.sweep)
    own = {key: value for key, value in changes.items() if key not in braced}
    device = own.pop("device", sweep.device)
    options = {**sweep.options, **own}
    options |= script_sweep.filled(workload, options, {"repeat": str(repeat)} | {key: changes[key] for key in braced})
    spec = replace(sweep, options=options, device=device, parent=parent)
    environment = _environment(workload, options_of(spec))
    return replace(spec, environment=environment, sweep={}, repeats=1, fail_if_slower=None, after=[], on_end=None)


def preset_of(spec: Spec) -> Preset:
    """A preset that gives this spec again, to run it with changes or save it."""
    limits = {"max_ram": "ram_bytes", "max_gpu": "gpu_bytes", "max_time": "time_s", "grace": "grace_s"}
    values: dict[str, Any] = {"workload": spec.workload, "description": spec.description, "device": spec.device}
    values |= {f"options.{key}": value for key, value in reveal(spec.options).items() if key not in spec.sweep}
    values |= {f"sweep.{key}": value for key, value in spec.sweep.items()}
    values |= {f"limits.{key}": spec.limits[stored] for key, stored in limits.items() if stored in spec.limits}
    if spec.slurm:
        values |= {f"slurm.{key}": value for key, value in spec.slurm.items()}
        values["slurm.time"] = spec.slurm["time"] / 60
    if spec.is_sweep:
        values["repeats"] = spec.repeats
    if spec.fail_if_slower is not None:
        values["fail_if_slower"] = f"{spec.fail_if_slower * 100:g}%"
    if spec.on_end:
        values["on_end"] = reveal(spec.on_end)
    if spec.ranks > 1 and spec.slurm is None:
        values["procs"] = spec.ranks
    return Preset(spec.name).override(values)
