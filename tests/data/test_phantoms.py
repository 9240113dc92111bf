"""The generated scans of `sample-data --kind scans`."""

import nibabel
import numpy as np
from click.testing import CliRunner

from segtui.cli.sample_data import sample_data
from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from segtui.data.phantoms import MISLABELLED, NAMES
from tests.data.made import Warnings


def test_sample_scans_are_a_sound_dataset_with_sides_and_one_mistake(tmp_path):
    assert "16 generated scans" in CliRunner().invoke(sample_data, [str(tmp_path), "--kind", "scans"]).output
    warnings = Warnings()
    dataset = open_dataset(LabelOptions(data=tmp_path / "labelled"), warnings)
    assert not warnings.given
    assert (len(dataset.train), len(dataset.val), len(list((tmp_path / "new").iterdir()))) == (12, 4, 3)
    assert tuple(one.name for one in dataset.classes) == NAMES
    assert len({case.geometry.orientation for case in dataset.train}) == 5
    assert min(dataset.cases, key=lambda case: case.pixels[1]).name == MISLABELLED
    for case in dataset.cases:
        mask = nibabel.load(case.labels[0].path)
        left, right = (mask.affine[0, :3] @ np.argwhere(mask.get_fdata() == side).mean(axis=0) for side in (2, 3))
        assert left < right
