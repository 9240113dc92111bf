"""The short cuts of a training step give what plain torch gives."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from segtui.models.semantic.head import Head, corner_pixels
from segtui.models.semantic.objective import ClassObjective
from segtui.models.semantic.objects.cues import Cues, _wanted, outline_weights
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.models.semantic.unet3d import UNet3d
from segtui.training.semantic.halved import Halved
from segtui.training.semantic.muon import _orthogonal
from tests.predictions import CLASSES


def plain_class_loss(logits, classes):
    counted = (classes >= 0)[:, None]
    truth = functional.one_hot(classes.clamp(min=0), logits.shape[1]).movedim(-1, 1) * counted
    true, found = (one.transpose(0, 1).flatten(1) for one in (truth, logits.softmax(1) * counted))
    dice = 1 - 2 * (true * found).sum(1) / ((true + found).sum(1) + 1)
    return functional.cross_entropy(logits, classes, ignore_index=-1) + dice[true.sum(1) > 0].mean()


def plain_object_loss(outputs, targets):
    logits, classes, near = outputs[:, :3], targets[:, 0].long(), outline_weights(targets)[:, 0]
    surprise = functional.cross_entropy(logits, classes, ignore_index=-1, reduction="none")
    found, true = Cues.of_outputs(outputs), Cues.of_outputs(_wanted(targets))
    weights, contact = (true.depth > 0) / true.extent.mean(1, keepdim=True).exp(), found.contact.sigmoid()
    errors = (
        4 * (found.depth.sigmoid() - true.depth).abs()
        + 2 * functional.binary_cross_entropy(contact, true.contact, reduction="none")
        + functional.smooth_l1_loss(found.way, true.way, reduction="none", beta=0.1).mean(1, keepdim=True)
        + functional.smooth_l1_loss(found.extent, true.extent, reduction="none", beta=0.1).mean(1, keepdim=True) / 2
    )
    contact = contact * (true.depth > 0)
    dice = 1 - 2 * (contact * true.contact).sum() / (contact.sum() + true.contact.sum() + 1)
    of_cues = (weights * errors).sum() / weights.sum() + dice / 2
    return plain_class_loss(logits, classes) + ((near * surprise).sum() / near.sum() + of_cues) / 2


@pytest.mark.parametrize("shape", [(24, 30), (6, 12, 15)])
@pytest.mark.parametrize("of_objects", [False, True])
def test_the_written_gradient_of_the_loss_is_autograds(shape, of_objects):
    numbers = np.random.default_rng(0).integers(-1, 6, [side // 3 for side in shape], np.int32)
    numbers = np.kron(numbers, np.ones((3,) * len(shape), np.int32))
    labels = np.where(numbers > 0, 3, numbers)  # the class 7 is not there
    objective = ObjectObjective(CLASSES, (3,), voxel=(1.0,) * len(shape)) if of_objects else ClassObjective(CLASSES)
    targets = torch.from_numpy(objective.targets(labels, numbers)).expand(2, *[-1] * (1 + len(shape)))
    outputs = torch.randn(2, len(objective.outputs), *shape, generator=torch.Generator().manual_seed(0))
    outputs.requires_grad_()

    ours = objective.loss(objective.loss_sums(outputs, targets))
    plain = plain_object_loss(outputs, targets) if of_objects else plain_class_loss(outputs, targets[:, 0].long())

    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(one, outputs) for one in (ours, plain)), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("corner", range(4))
def test_the_outputs_of_a_corner_are_those_of_the_whole_there(corner):
    head, inputs = Head(3, 8, 5, 12, (4, 8, 8)).eval(), (torch.rand(2, 3, 24, 36), torch.rand(2, 8, 2, 3))
    torch.testing.assert_close(head(*inputs, corner), head(*inputs)[..., *corner_pixels(corner)])


def test_kernels_that_are_halved_at_once_get_the_gradients_of_autocast():
    plain, pixels = UNet3d(1, 2, (4, 8), [(1, 1, 1), (2, 2, 2)]), torch.rand(2, 1, 8, 8, 8)
    ours = Halved(copy.deepcopy(plain), torch.bfloat16)
    for network in (plain, ours):
        with torch.autocast("cpu", torch.bfloat16):
            outputs = network(pixels)
        outputs.float().square().mean().backward()
    torch.testing.assert_close(*([one.grad for one in network.parameters()] for network in (ours, plain)))
    torch.testing.assert_close(ours.network.state_dict(), plain.state_dict())


def test_padding_does_not_change_what_muon_makes_of_a_kernel():
    kernel = torch.randn(1, 6, 20)
    padded = _orthogonal(torch.cat([functional.pad(kernel, (0, 10, 0, 2)), 50 * torch.randn(1, 8, 30)]), torch.float32)
    torch.testing.assert_close(padded[:1], functional.pad(_orthogonal(kernel, torch.float32), (0, 10, 0, 2)))
    assert torch.linalg.svdvals(padded[1]).sub(1).abs().max() < 0.4
