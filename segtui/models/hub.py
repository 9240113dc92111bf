"""Loads anything with `from_pretrained`, from a folder or the Hugging Face Hub, and explains each way that fails."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from transformers.utils import logging as transformers_logging

from segtui.errors import InputError, SegtuiError, UnavailableError, first_line

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# Weights that no prediction reads. Swin backbones gained a last norm after most of their checkpoints were published.
_UNUSED = re.compile(r"(encoder|backbone)\.swin\.layernorm\.|^criterion\.")
_USE_A_FOLDER = "or set model to a folder that holds a copy."
_TIMEOUT_S = 15


def load_pretrained(cls: Any, model: str | Path, **kwargs: Any) -> Any:
    """`cls.from_pretrained(model)`. The download cache is tried first, so a cached model needs no network.

    A checkpoint that lacks weights of `cls` is refused, because transformers would fill them in at random.
    Pass `output_loading_info=True` to judge that yourself.
    """
    folder = model_folder(model)
    try:
        with quiet_transformers():
            return _from_hub(cls, str(model), kwargs) if folder is None else _load(cls, str(folder), kwargs)
    except (SegtuiError, MemoryError):
        raise
    except Exception as error:  # JSON, safetensors, config validation and the Hub each raise their own
        if folder is None:
            raise _explain(str(model), error) from None
        advice = "The folder should hold what save_pretrained writes."
        raise InputError(f"The model in {folder} cannot be loaded: {first_line(error)}", advice) from None


def model_folder(model: str | Path) -> Path | None:
    """The folder that `model` names, or None for a hub id."""
    path = Path(model).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"{path} has no config.json.", "Set model to a folder written by save_pretrained.")
        return path
    advice = 'Set model to a folder written by save_pretrained, or to a hub id such as "facebook/sam2.1-hiera-tiny".'
    if path.exists():
        raise InputError(f"The model {path} is a file, not a folder.", advice)
    if isinstance(model, Path) or not _HUB_ID.fullmatch(model):
        raise InputError(f"The model folder {path} does not exist.", advice)
    return None


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides progress bars, and the warning that SAM2's image model is being read from its video checkpoint."""
    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def _load(cls: Any, source: str, kwargs: dict[str, Any]) -> Any:
    if not hasattr(cls, "state_dict"):
        return cls.from_pretrained(source, **kwargs)
    # Or on a GPU each `train()` and `eval()` would fetch compiled layers from the Hub, and swap them in.
    kwargs = {"use_kernels": False, **kwargs}
    if "output_loading_info" in kwargs:
        return cls.from_pretrained(source, **kwargs)
    loaded, info = cls.from_pretrained(source, output_loading_info=True, **kwargs)
    if missing := sorted(key for key in info["missing_keys"] if not _UNUSED.search(key)):
        raise InputError(
            f"{source} is not a whole {cls.__name__}: it lacks {len(missing)} weights, such as {missing[0]}.",
            "Choose a checkpoint of that architecture.",
        )
    return loaded


def _from_hub(cls: Any, name: str, kwargs: dict[str, Any]) -> Any:
    try:
        return _load(cls, name, {**kwargs, "local_files_only": True})
    except (SegtuiError, MemoryError):
        raise
    except Exception:  # not cached, or only in part
        # One request first: it fails at once and with the true reason, where from_pretrained retries for a minute.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, "config.json"), timeout=_TIMEOUT_S)
        return _load(cls, name, kwargs)


def _explain(name: str, error: BaseException) -> UnavailableError:
    causes = [error]
    while causes[-1].__cause__ is not None:
        causes.append(causes[-1].__cause__)
    status = next((c.response.status_code for c in causes if isinstance(c, hub_errors.HfHubHTTPError)), None)
    if any(isinstance(cause, hub_errors.OfflineModeIsEnabled) for cause in causes):
        why, advice = "it is not cached, and HF_HUB_OFFLINE is set", f"Unset that, {_USE_A_FOLDER}"
    elif any(isinstance(cause, hub_errors.GatedRepoError) for cause in causes):
        why = "it is gated"
        advice = f"Ask for access at https://huggingface.co/{name} and run `hf auth login`, {_USE_A_FOLDER}"
    elif status in (401, 403, 404):
        why = f"the Hub has no such model, or it is private or gated (HTTP {status})"
        advice = f"Check the name, get access and run `hf auth login`, {_USE_A_FOLDER}"
    else:
        why = first_line(error).rstrip(".")
        advice = f"Check the network, run `hf download {name}` where there is one, {_USE_A_FOLDER}"
    return UnavailableError(f'The model "{name}" cannot be downloaded: {why}.', advice)
