import itertools
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from segtui.models.semantic.pretrained import BaseModel
from segtui.training.ranks import Ranks
from segtui.training.semantic.label_survey import LabelSurvey
from segtui.training.semantic.means import Means
from segtui.training.semantic.object_survey import ObjectSurvey
from segtui.training.semantic.order import fair_order, rare_classes_first
from segtui.training.semantic.plan import Wishes, make_plan
from segtui.workloads.train import planning
from segtui.workloads.train.budget import Budget
from segtui.workloads.train.splits import Splits


def sample(shape, stripe=40, name="a.png", classes=(0, 1), group=None):
    """Stripes of class 1, `stripe` pixels wide, far apart."""

    def read_labels(window):
        return np.broadcast_to((np.arange(window[3]) + 300) % 512 < stripe, window[2:]).astype(np.int16)

    pixels = dict.fromkeys(classes, 1)
    return SimpleNamespace(
        shape=shape,
        path=Path(name),
        pixels=pixels,
        read_labels=read_labels,
        case=SimpleNamespace(name=group or object()),
    )


def plan(samples, seconds=600, device="cpu", **wishes):
    return make_plan(samples, 0, "head", Means(device, seconds), Wishes(**wishes))


def test_thickness_is_the_width_of_a_line():
    assert LabelSurvey.of([sample((600, 1024), stripe=5)]).thinnest == pytest.approx(5)


def test_small_images_are_enlarged_and_usual_ones_left():
    assert plan([sample((56, 56))] * 20).scale == 4
    assert plan([sample((360, 480))] * 20).scale == 1


def test_the_scale_and_the_crop_follow_the_size_of_objects():
    def for_objects(small, usual, long, shape=(512, 512), stripe=40):
        survey = ObjectSurvey((1,), (), small, usual, long)
        return make_plan([sample(shape, stripe)] * 40, 0, "head", Means("cpu", 600), Wishes(), survey)

    specks, cells, people = for_objects(5, 6, 8), for_objects(12, 16, 24), for_objects(60, 96, 220)
    assert (specks.scale, cells.scale, people.scale) == (2, 1, 0.5)
    assert cells.crop < people.crop and cells.batch_size > people.batch_size and people.context and not cells.context
    assert for_objects(20, 200, 400).scale == 1  # the small ones would run together
    assert for_objects(60, 96, 220, stripe=3).scale == 1  # and thin ones be lost
    assert for_objects(12, 16, 24, (3000, 4000), stripe=400).scale == 1  # cells that fill a slide are one thick region


def test_large_images_shrink_unless_a_thin_class_would_be_lost():
    assert plan([sample((3000, 4000), stripe=100)] * 100).scale < 0.2
    assert plan([sample((3000, 4000), stripe=6)] * 100).scale == 0.5
    assert plan([sample((3000, 4000), stripe=2)] * 100).scale == 1


def test_a_thin_class_away_from_the_middle_of_a_huge_image_is_not_shrunk_away():
    labels, huge = np.zeros((5000, 5000), np.int8), sample((5000, 5000))
    labels[4500:4504, :1000] = 1
    huge.read_labels = lambda window: labels[window[0] :, window[1] :][: window[2], : window[3]]
    assert plan([huge], seconds=10).scale == pytest.approx(0.75, abs=0.01)


def test_more_time_or_a_gpu_buys_finer_features():
    samples = [sample((360, 480))] * 80
    assert [plan(samples, 100).stride, plan(samples, 600).stride, plan(samples, 300, "cuda").stride] == [16, 12, 8]


@pytest.mark.parametrize(
    ("free", "classes", "options", "batch_size"),
    [
        (8e9, 2, {}, 32),
        (8e9, 150, {}, 16),
        (8e9, 1203, {}, 4),
        (1e6, 2, {}, 2),
        (1e6, 1203, {"epochs": 1}, 32),  # it must repeat, so it goes by the GPU's whole memory
        (1e6, 1203, {"batch_size": 64}, 64),
    ],
)
def test_a_gpus_batch_shrinks_for_many_classes_or_little_memory(free, classes, options, batch_size, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 80e9))
    splits = Splits(None, [sample((360, 480))] * 80, [])
    wishes, budget = Wishes(batch_size=options.get("batch_size")), Budget(300, options.get("epochs"))
    room = planning.gpu_room(SimpleNamespace(device=torch.device("cuda"), limits={}), Ranks(), not budget.epochs)
    chosen = planning.choose_plan(
        splits,
        None,
        None,
        BaseModel("dino", "head", True),
        classes,
        wishes,
        Means("cuda", 300),
        room,
        Ranks(),
    )
    assert chosen.batch_size == batch_size


def test_only_photos_of_unlike_sizes_are_brought_to_one_size():
    shapes = [(600, 800), (3000, 4000)] * 10
    assert plan([sample(shape, name="a.JPG") for shape in shapes]).side
    assert plan([sample(shape, name="a.tif") for shape in shapes]).side is None


def test_the_users_wishes_win_and_a_crop_is_whole_cells():
    chosen = plan([sample((360, 480))] * 20, scale=0.5, crop=100, batch_size=3, lr=0.1)
    assert (chosen.scale, chosen.crop, chosen.batch_size, chosen.lr) == (0.5, 96, 3, 0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_comes_early(seed):
    samples = [sample((9, 9)) for _ in range(1000)] + [sample((9, 9), classes=(0, 2))]
    order = rare_classes_first(samples, seed)
    assert len(order) == 1001 and any(2 in each.pixels for each in order[:40])


def test_the_first_held_out_images_have_every_class_and_their_share_of_empty_ones():
    kinds = [(0,)] * 1900 + [(0, 1)] * 99 + [(0, 2)]
    first = fair_order([sample((9, 9), classes=classes) for classes in kinds], 0)[:300]
    assert any(2 in each.pixels for each in first[:3])
    assert 8 <= sum(1 in each.pixels for each in first) <= 23


def test_the_slices_of_a_volume_come_several_at_a_time():
    order = rare_classes_first([sample((9, 9), group=f"v{number % 10}") for number in range(320)], 0)
    assert np.count_nonzero([first.case != second.case for first, second in itertools.pairwise(order)]) < 40


def test_a_better_encoder_is_taken_when_it_costs_little_of_the_time_and_fits_the_cache():
    def chosen(images=80, seconds=3600, device="cpu", precision="bf16", may_enlarge=True, cache_bytes=11e9):
        means = Means(device, seconds, precision, cache_bytes, may_enlarge)
        found = make_plan([sample((360, 480))] * images, 0, "head", means, Wishes())
        return found.stride, found.is_larger

    assert chosen(images=5, seconds=600) == chosen(seconds=600) == chosen(images=500) == (12, False)
    assert chosen() == chosen(seconds=300, device="cuda") == (8, True)
    assert chosen(precision="fp32") == chosen(cache_bytes=1e9) == (12, True)
    assert chosen(may_enlarge=False) == (8, False) and chosen(images=5000) == (16, False)


def test_time_that_encoding_leaves_goes_to_views_unless_the_run_must_repeat():
    def views(images, **more):
        return make_plan([sample((360, 480))] * images, 0, "head", Means("cpu", 600, "bf16", **more), Wishes()).views

    assert [views(20), views(100), views(400), views(20, is_timed=False)] == [4, 2, 0, 0]


def test_a_few_thin_lines_are_learnt_mostly_from_the_pixels():
    lines, strokes = sample((360, 480), stripe=3), sample((360, 480), stripe=3)
    lines.pixels = strokes.pixels = {0: 170_000, 1: 1000}
    strokes.read_labels = lambda window: np.resize([0, 0, 1, 1, *[-1] * 44], window[2:])
    few, many, painted = plan([lines] * 20), plan([lines] * 400, seconds=2000), plan([strokes] * 20)
    assert few.dropout > 0.8 and few.slack and not few.uses_muon and not few.context
    assert many.dropout == painted.dropout == 0.25 and many.uses_muon and not many.slack and painted.context


def test_scenes_whose_top_and_bottom_differ_stand_upright():
    street = sample((360, 480))
    street.read_labels = lambda window: (np.indices(window[2:])[0] > 150).astype(np.int16)
    assert plan([street] * 5).is_upright and not plan([sample((360, 480))] * 5).is_upright


def test_a_large_encoder_that_the_user_names_is_budgeted_as_one():
    means, samples = Means("cpu", 600, "bf16"), [sample((360, 480))] * 200
    plans = [make_plan(samples, 0, "head", replace(means, has_larger=one), Wishes()) for one in (False, True)]
    assert [one.stride for one in plans] == [12, 16]
    assert BaseModel.find("facebook/dinov2-base", pretrained=False).has_larger_encoder


@pytest.mark.parametrize(("limit", "free", "enlarges"), [(None, 20e9, True), (4e9, 20e9, False), (None, 3e9, False)])
def test_the_larger_encoder_needs_room_in_ram(monkeypatch, limit, free, enlarges):
    monkeypatch.setattr("segtui.training.cache.read_run", lambda _: SimpleNamespace(info={"ram_free_bytes": free}))
    job = SimpleNamespace(limits={"ram_bytes": limit}, folder=None, num_shards=1)
    assert planning.has_ram_to_enlarge(job, Budget(1800)) == enlarges
