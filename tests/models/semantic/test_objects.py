import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from segtui.data.classes import IGNORE, Class
from segtui.data.instances import Instances
from segtui.data.prediction import USUAL_CONF
from segtui.data.rasters.intensity import Intensity
from segtui.data.rle import RunMask
from segtui.inference.tiling import predict
from segtui.metrics.matching import match
from segtui.metrics.objects import ObjectCounts
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Truth
from segtui.models.semantic.objects.cues import Cues, _wanted, outline_weights
from segtui.models.semantic.objects.objective import ObjectObjective

CLASSES = (Class(0, "background", (0, 0, 0)), Class(4, "cell", (255, 64, 96)))


def objective_for(numbers):
    return ObjectObjective(CLASSES, (4,), voxel=(1.0,) * numbers.ndim)


def targets_of(numbers):
    return torch.from_numpy(objective_for(numbers).targets(4 * (numbers > 0), numbers))


def outputs_of(numbers, noise=0.0, seed=0):
    """What a network would say that had learnt this image."""
    cues, inside = Cues.of_outputs(_wanted(targets_of(numbers)[None])), torch.from_numpy(numbers > 0)[None, None]
    chances = torch.cat([~inside, inside, cues.depth, cues.contact], 1)
    exact = torch.cat([chances.logit(0.02), cues.way, cues.extent - np.log(8)], 1)[0]
    blur = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=exact.shape), (0, *[2] * numbers.ndim))
    return exact + torch.from_numpy(noise * blur / blur.std()).float()


def decoded(objective, outputs, scale=1):
    shape = tuple(outputs.shape[1:])
    parts = [(tuple(slice(0, side) for side in shape), objective.condensed(outputs))]
    return objective.decode(parts, shape, [scale] * len(shape), False).above(USUAL_CONF).instances


def f1(numbers, found):
    true = Instances.of_labels(numbers)
    return ObjectCounts.of(replace(true, class_ids=np.full(len(true), 4)), found).f1


def packed(shape, step=16, seed=0):
    """Cells that fill the image, so that their class says nothing of where they end."""
    rng, seeds = np.random.default_rng(seed), np.zeros(shape, np.int32)
    corners = np.argwhere(np.ones([side // step for side in shape])) * step
    seeds[*(corners + rng.integers(step // 4, 3 * step // 4, corners.shape)).T] = np.arange(1, len(corners) + 1)
    return seeds[*ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True)]


def side_by_side():
    numbers = np.zeros((40, 200), np.int32)
    numbers[5:35, 10:190] = np.arange(30)[:, None] // 6 + 1
    return numbers


def half_hidden():
    """A post stands before a car, and cuts it in two."""
    numbers = np.zeros((120, 160), np.int32)
    numbers[40:100, 20:140], numbers[5:115, 70:90] = 1, 2
    return numbers


SCENES = {"packed": packed((96, 128)), "thin": side_by_side(), "hidden": half_hidden(), "3d": packed((24, 36, 36), 12)}


@pytest.mark.parametrize("numbers", SCENES.values(), ids=SCENES)
def test_right_cues_give_the_objects_back(numbers):
    objective, outputs = objective_for(numbers), outputs_of(numbers)
    objective.fit([(outputs, targets_of(numbers))])
    found = decoded(objective, outputs)
    assert len(found) == numbers.max() and f1(numbers, found) == 1


def test_an_image_with_no_object_gives_none_and_can_be_fitted_to():
    numbers = np.zeros((20, 30), np.int32)
    objective, outputs = objective_for(numbers), outputs_of(numbers)
    objective.fit([(outputs, targets_of(numbers))])
    assert len(decoded(objective, outputs)) == 0
    assert len(decoded(objective, outputs_of(SCENES["packed"]))) == 48


def test_rules_that_are_fitted_to_a_poor_network_do_better_on_other_images_and_are_stored():
    scenes = [(one := packed((128, 128), seed=seed), outputs_of(one, 1.0, seed)) for seed in range(4)]
    objective, (numbers, outputs) = objective_for(scenes[0][0]), scenes.pop()
    before = f1(numbers, decoded(objective, outputs))
    objective.fit([(outputs, targets_of(numbers)) for numbers, outputs in scenes])
    assert f1(numbers, decoded(objective, outputs)) > max(before, 0.9)
    assert ObjectObjective.from_json(CLASSES, json.loads(json.dumps(objective.to_json()))["objects"]) == objective


def test_a_large_object_that_was_shrunk_for_the_network_keeps_its_exact_outline():
    numbers = np.zeros((200, 240), np.int32)
    numbers[21:151, 33:202] = 1
    outputs = outputs_of(numbers)
    outputs[-2:] += np.log(0.25)
    assert np.array_equal(decoded(objective_for(numbers), outputs, 0.25).id_map(), numbers)


def test_a_wall_goes_on_beneath_its_windows():
    numbers = np.zeros((60, 60), np.int32)
    numbers[5:55, 5:55], numbers[20:30, 20:30] = 1, 0
    objective = replace(objective_for(numbers), underlying=(4,))
    assert decoded(objective, outputs_of(numbers)).areas.tolist() == [2500]


class Lookup(torch.nn.Module):
    """Its outputs depend on each pixel alone, whose two bands say where it is."""

    def __init__(self, outputs):
        super().__init__()
        self.outputs = torch.nn.Parameter(outputs)

    def forward(self, pixels):
        return self.outputs[:, *(pixels * 255).round().long().unbind(1)].movedim(0, 1)


@pytest.mark.parametrize("name", ["packed", "thin", "hidden"])
@pytest.mark.parametrize("tile", [37, 64])
def test_tiles_give_the_objects_of_the_whole(name, tile):
    numbers, intensity = SCENES[name], Intensity((0, 1), (0.0, 0.0), (255.0, 255.0), 2)
    objective, outputs = objective_for(numbers), outputs_of(numbers, 0.1)
    objective.fit([(outputs, targets_of(numbers))])
    image = np.moveaxis(np.indices(numbers.shape, np.uint8), 0, -1)
    models = (SemanticModel(Preprocessing(intensity, tile=one), Lookup(outputs), objective) for one in (256, tile))
    whole, tiled = (predict(one, image).above(USUAL_CONF).instances for one in models)
    assert len(whole) == len(tiled) == numbers.max()
    assert np.array_equal(whole.id_map() > 0, tiled.id_map() > 0)
    # Where a seam runs right along the border between two, a line of pixels may change sides.
    assert len(match(whole, tiled, 0.85).true) == len(whole)


def test_targets_turn_with_their_crop():
    numbers = packed((48, 64))
    moved = targets_of(numbers).flip(2).transpose(1, 2)[None]
    turned = objective_for(numbers).turned(moved, torch.tensor([[[0.0, -1], [1, 0]]]))
    assert (turned[0] - targets_of(numbers[:, ::-1].T)).abs().max() <= 1


def test_the_outlines_of_a_small_object_weigh_as_much_as_those_of_a_large_one():
    numbers = np.zeros((100, 200), np.int32)
    numbers[10:20, 10:20], numbers[10:90, 110:190] = 1, 2
    small, large = (float(part.sum()) for part in outline_weights(targets_of(numbers)[None]).split(100, -1))
    assert small == pytest.approx(large, rel=0.05)


def test_the_loss_is_least_for_right_cues_adds_up_over_strips_and_skips_what_has_no_label():
    numbers = packed((48, 64))
    objective, targets = objective_for(numbers), targets_of(numbers)[None]
    right, poor = outputs_of(numbers)[None], outputs_of(numbers, 1.0)[None]
    whole = objective.loss_sums(poor, targets)
    assert objective.loss(objective.loss_sums(right, targets)) < objective.loss(whole) / 2
    strips = [objective.loss_sums(*pair) for pair in zip(poor.split(20, 2), targets.split(20, 2), strict=True)]
    assert torch.allclose(sum(strips), whole, rtol=1e-4)
    targets[:, :, 20:] = IGNORE
    assert torch.allclose(objective.loss_sums(poor, targets), strips[0], rtol=1e-4)


def test_where_two_classes_overlap_the_labels_say_which_object_is_in_front():
    small, large = np.zeros((2, 20, 20), bool)
    small[:8, :8], large[4:, 4:] = True, True
    objects = Instances.of_masks([RunMask.from_array(one) for one in (small, large)], (20, 20), [1, 2])
    labels = np.where(large, 2, small).astype(np.int16)
    assert np.array_equal(Truth(labels, objects).numbers, labels)


@pytest.mark.parametrize("damage", [{"rules": {}}, {"rules": {"joins": {}, "real": {}}}, {"countable": ["4"]}])
def test_damaged_rules_are_refused(damage):
    with pytest.raises((KeyError, ValueError)):
        ObjectObjective.from_json(CLASSES, ObjectObjective(CLASSES, (4,)).to_json()["objects"] | damage)
