"""Cross-entropy plus Dice, from sums that add up over the crops of a batch or the strips of a large image.

MONAI's DiceCELoss has no ignored pixels, and counts the classes that a small crop happens to lack.
"""

from __future__ import annotations

import torch
from torch import Tensor


def loss_sums(logits: Tensor, targets: Tensor) -> Tensor:
    """[4, classes] for logits [B, classes, h, w] and targets [B, h, w]: places of classes, negative where ignored.

    For each class: its pixels, their log-probability, their probability, and its probability over all pixels.
    """
    log_probabilities = logits.float().contiguous().log_softmax(1)
    counted, places = (targets >= 0)[:, None], targets.clamp(min=0)[:, None].long()
    of_truth = log_probabilities.gather(1, places)
    # Row by row, because millions of values added to one float32 would each be rounded away.
    rows = log_probabilities.new_zeros(*targets.shape[:2], logits.shape[1])
    by_truth = [
        rows.scatter_add(2, places[:, 0], values[:, 0]).sum((0, 1))
        for values in (counted.float(), of_truth * counted, of_truth.exp() * counted)
    ]
    return torch.stack([*by_truth, (log_probabilities.exp() * counted).sum((0, 2, 3))])


def loss_of(sums: Tensor) -> Tensor:
    """Dice is the mean over the classes that are present, so a rare one weighs as much as the background."""
    pixels, log_probability, shared, predicted = sums
    present = pixels > 0
    dice = 1 - 2 * shared / (pixels + predicted + 1)
    return -log_probability.sum() / pixels.sum().clamp(min=1) + (dice * present).sum() / present.sum().clamp(min=1)
