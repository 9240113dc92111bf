import pytest
from pydantic import ValidationError

from segtui.config.presets import load_preset
from segtui.config.resolve import resolve
from segtui.config.workload import Variant
from segtui.workloads.loader_probe.options import LoaderProbeOptions
from segtui.workloads.loader_probe.review import review


def variant(loader, workers, *rates):
    runs = [{"results": {"loader": loader, "workers": workers, "samples_per_s": rate}} for rate in rates]
    return Variant(f"{loader} {workers}", {"loader": loader, "workers": workers}, runs)


def test_the_recommendation_is_the_cheapest_of_the_fastest():
    variants = [variant("torch", 2, 50), variant("ring", 2, 97, 98, 10), variant("ring", 4, 100)]
    assert review(variants).recommendation.startswith("Use ring 2: 97 samples/s, within 5% of the fastest (ring 4)")


def test_torch_wins_a_tie_because_it_needs_no_change():
    assert review([variant("ring", 2, 100), variant("torch", 2, 98)]).recommendation.startswith("Use torch 2")


def test_settings_that_failed_the_check_are_not_recommended():
    result = review([variant("torch", 0, 10), variant("torch", 4)])
    assert result.recommendation.startswith("Use torch 0") and "did not help" not in result.recommendation
    assert "torch 4" in result.notes[0]


def test_the_tuning_preset_sweeps_workers_and_loaders():
    assert set(resolve(load_preset("loader-tune")).sweep) == {"loader", "workers"}


def test_a_built_in_name_may_be_in_any_case():
    assert LoaderProbeOptions(dataset=" Objects ").dataset == "objects"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"dataset": "object"}, 'Did you mean "objects"'),
        ({"model": "resnet"}, "file.py:function"),
        ({"loader": "ring", "collate": f"{__file__}:variant"}, "loader=torch"),
    ],
)
def test_mistaken_options_are_explained(options, told):
    with pytest.raises(ValidationError, match=told):
        LoaderProbeOptions(**options)
