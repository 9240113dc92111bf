"""The generated cells of `sample-data --kind cells`."""

import pytest
from click.testing import CliRunner

from segtui.cli.sample_data import sample_data
from segtui.config.labels import LabelOptions
from segtui.data.cultures import DEAD, LIVE, MISLABELLED, PIXEL_UM
from segtui.data.dataset import open_dataset
from segtui.data.instances import Instances
from segtui.data.rasters import open_raster
from tests.data.made import Warnings


def test_sample_cells_are_a_sound_dataset_of_touching_objects_with_one_mistake(tmp_path):
    assert "17 generated images" in CliRunner().invoke(sample_data, [str(tmp_path), "--kind", "cells"]).output
    warnings = Warnings()
    dataset = open_dataset(LabelOptions(data=tmp_path / "labelled"), warnings)
    assert not warnings.given
    assert [one.name for one in dataset.classes] == ["background", "live", "dead"]
    for case in dataset.cases:
        [image] = case.slices
        labels = image.read_labels()
        assert len(Instances.of_regions(labels, [LIVE, DEAD])) < len(image.read_instances())
        assert ((labels[:, :50] == 0) & (image.read_raw()[:, :50].max(2) > 150)).any() == (case.name == MISLABELLED)
    geometries = [open_raster(path).geometry for path in (tmp_path / "new").iterdir()]
    assert [(one.spacing, one.unit) for one in geometries] == [(pytest.approx((PIXEL_UM,) * 2), "um")] * 4
