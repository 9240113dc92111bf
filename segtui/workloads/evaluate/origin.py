"""Which model made a folder of predictions, as far as the receipts of `predict` say."""

from __future__ import annotations

from pathlib import Path

from segtui.data.images import is_predicted
from segtui.errors import InputError
from segtui.inference.items.receipts import Receipt
from segtui.inference.weights import description_of, model_digest


def trained_on_by_receipts(predictions: Path) -> frozenset[str]:
    """The digests of that model's training images, where it is still at hand. Refuses the masks of two models."""
    if (output := next(filter(is_predicted, (predictions, *predictions.parents)), None)) is None:
        return frozenset()
    made_by = {}
    for receipt in Receipt.of_every_item(output):
        if header := receipt.header():
            in_coco = predictions.suffix.lower() == ".json" and "coco" in header["formats"]
            if in_coco or any(path.is_relative_to(predictions) and path.exists() for path in receipt.paths(header)):
                made_by[header["settings"]["model"], header["settings"].get("input")] = header
    if len(made_by) > 1:
        first, second, *_ = (f"{header['source']} by {header['model']} ({key[0]})" for key, header in made_by.items())
        raise InputError(
            f"The receipts in {output} name {len(made_by)} models, so one score would be neither's: {first}, {second}.",
            "Run predict on all the images with overwrite=true, or give each model an output of its own.",
        )
    for (digest, _), header in made_by.items():
        if (stored := description_of(header["model"])) and model_digest(header["model"]) == digest:
            return frozenset(stored.get("trained_on", ()))
    return frozenset()
