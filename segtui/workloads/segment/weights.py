"""Which weights `model` names, found without loading them."""

from __future__ import annotations

import hashlib
from pathlib import Path

from segtui.errors import InputError, UnavailableError

ULTRALYTICS_SUFFIXES = (".pt", ".pth")
# Close enough together that several fall in the mask decoder, which is all that fine-tuning may have changed.
SAMPLE_BYTES, SAMPLE_EVERY_BYTES = 4096, 1 << 20


def find_weights(model: str, weights_dir: Path | None) -> Path | None:
    """The file or folder of `model`, or None for a hub id that the Hugging Face cache is to provide."""
    if Path(model).is_absolute():
        return Path(model)
    if weights_dir is not None:
        cached = weights_dir / f"models--{model.replace('/', '--')}"
        snapshots = [cached / "snapshots" / ref.read_text().strip() for ref in cached.glob("refs/main")]
        for path in (weights_dir / model, weights_dir / Path(model).name, *snapshots):
            if path.exists():
                return path
    if model.lower().endswith(ULTRALYTICS_SUFFIXES):
        raise UnavailableError(
            f"{model} is not in {weights_dir or 'the current folder'}.",
            "A .pt file runs code when it is loaded, so segtui never fetches one: get it from "
            "https://github.com/ultralytics/assets/releases, then give its path or set weights_dir.",
        )
    return None


def identity(model: str, weights: Path | None) -> str:
    """The hub id, or a name and a fingerprint, so that a checkpoint retrained in place counts as another model."""
    if weights is None:
        return model
    digest = hashlib.sha256()
    files = [weights] if weights.is_file() else sorted([*weights.glob("*.safetensors"), *weights.glob("*.bin")])
    for path in files:
        try:
            with path.open("rb", buffering=0) as file:
                for offset in range(path.stat().st_size - SAMPLE_BYTES, -SAMPLE_EVERY_BYTES, -SAMPLE_EVERY_BYTES):
                    file.seek(max(offset, 0))
                    digest.update(file.read(SAMPLE_BYTES))
        except OSError as error:
            advice = "Check its permissions. A snapshot in the Hugging Face cache holds links: copy it with `cp -rL`."
            raise InputError(f"The weights {path} cannot be read: {error.strerror}.", advice) from None
    return f"{Path(model).name}@{digest.hexdigest()[:12]}"
