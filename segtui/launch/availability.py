"""Whether a preset can run on this machine, answered quickly and without torch."""

from __future__ import annotations

from segtui.config.presets import Preset
from segtui.config.resolve import OptionError, resolve
from segtui.errors import SegtuiError, UnavailableError
from segtui.record.storage.spec import PROFILED, Spec
from segtui.system.machine import devices

GATED = ("facebook/sam3",)


def missing_device(name: str) -> str | None:
    kind = name.partition(":")[0]
    found = [device for device in devices() if device.name.partition(":")[0] == kind]
    if not found or any(device.available and name in (kind, device.name) for device in found):
        return None
    return found[0].reason or f"the last visible GPU is {found[-1].name}"


def require_device(spec: Spec) -> None:
    """For a user's own command. A workload's worker asks torch, which also knows ROCm and Jetson GPUs."""
    if spec.workload in PROFILED and spec.slurm is None and (reason := missing_device(spec.device)):
        raise UnavailableError(f"The device {spec.device} is not available: {reason}.", "Leave out --device.")


def why_not(preset: Preset) -> tuple[str | None, bool]:
    """Why a preset can't run as it stands, in a few words or None, and whether setting an option would mend that."""
    device = str(preset.values.get("device", "auto")).strip().lower()
    if reason := missing_device(device):
        return f"needs {device}: {reason}", False
    try:
        model = resolve(preset).options.get("model")
    except OptionError as error:
        reason = f"needs {' and '.join(error.missing)}" if error.missing else next(iter(error.problems.values()))
        return reason, True
    except SegtuiError as error:
        return error.message, False
    if model in GATED and not _may_load(model):
        return f"needs access to the gated weights of {model}", False
    return None, False


def _may_load(model: str) -> bool:
    """Without asking the Hub: it is cached, or there is a token that may have access."""
    from huggingface_hub import get_token, try_to_load_from_cache

    return isinstance(try_to_load_from_cache(model, "config.json"), str) or get_token() is not None
