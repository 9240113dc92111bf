import pytest

from tests.inject.hooked import run_loops


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    return run_loops("frameworks.py", tmp_path_factory.mktemp("frameworks"))


@pytest.mark.parametrize("name", ["lightning", "hugging_face", "monai", "ultralytics"])
def test_a_framework_trains_the_same_weights_and_its_steps_are_counted(loops, name):
    if not (loops.folder / "plain" / name).exists():
        pytest.skip(f"{name} is not installed")
    own, profile, (report,) = loops.answer(name), loops.profile(name), loops.reports(name).trainers
    assert own == loops.answer(name, "plain")
    assert (profile["steps"], report.totals["samples"]) == (own["steps"], own["samples"])
    assert (profile["epoch_steps"], profile["counted"]) == (own["epoch"], "optimiser steps")
    assert report.totals["validation_batches"] and report.losses and not report.off
