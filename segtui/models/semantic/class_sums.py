"""The sums over pixels from which the loss of classes is made.

Their gradient is written out. Autograd's takes several times as many passes over the logits.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class _ClassSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        counted, places = targets >= 0, targets.clamp(min=0).long().contiguous()
        logarithms = logits.contiguous().log_softmax(1, torch.float32)
        logarithm = logarithms.gather(1, places)
        amounts = counted[None].float() if weights is None else torch.stack([counted, counted * weights])
        chances, of_truth = logarithms.exp_().mul_(amounts[0]), logarithm.exp().mul_(amounts[0])
        each = torch.cat([amounts, amounts * logarithm, of_truth[None]])[:, :, 0]
        # Row by row, because millions of values added to one float32 would each be rounded away.
        rows = each.new_zeros(*each.shape[:3], logits.shape[1]).scatter_add_(3, places[:, 0].expand_as(each), each)
        context.save_for_backward(chances, places, of_truth, amounts)
        return torch.cat([rows.sum((1, 2)), chances.sum((0, 2, 3))[None]])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        chances, places, of_truth, amounts = context.saved_tensors
        by_truth = gradient[len(amounts) : -1].gather(1, places.view(1, -1).expand(len(amounts) + 1, -1))
        by_truth = by_truth.view(-1, *places.shape)
        pull = by_truth[-1].mul_(of_truth)  # on the true class's log-probability
        for one, amount in zip(by_truth, amounts, strict=False):
            pull.addcmul_(one, amount)
        of_chances = chances * gradient[-1].view(-1, 1, 1)
        mean = of_chances.sum(1, keepdim=True).add_(pull)
        return of_chances.addcmul_(chances, mean, value=-1).scatter_add_(1, places, pull), None, None


def class_sums(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """[4, classes]: each one's pixels, their log-probability, their probability, and its own over all pixels.

    `targets` and `weights` are [B, 1, ...]. With weights, each of the first two is followed by itself, weighted.
    """
    # A volume's slices count as more rows.
    return _ClassSums.apply(*(one if one is None else one.flatten(2, -2) for one in (logits, targets, weights)))
