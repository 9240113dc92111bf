"""The Dataset tab of a run of check-data."""

import pytest

from tests.data.made import IDS, PHOTO, marked, photo, write
from tests.tui.driving import opened

FILES = {
    "train/a{}.png": PHOTO,
    "trainannot/a{}.png": IDS,
    "val/b.png": photo("train/a1.png"),
    "valannot/b.png": marked(0, 1, 1),
    "classes.txt": "sky\n[red]road\ncar\n",
}


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_it_opens_on_the_verdict_the_warnings_and_the_classes(tmp_path, run_workload, size):
    run = run_workload("check-data", data=write(tmp_path, FILES), overlays=2)
    async with opened(run.folder, size=size) as user:
        await user.sees("▸ Dataset", "Ready to train", "3 images (2 train, 1 val), 3 classes", "[red]road", "72.9%")
        await user.press("end")
        await user.sees("train/a1, val/b", "trainannot", "classes.txt")
        await user.press("2")
        await user.sees("▸ Charts")
        await user.press("escape")
        await user.sees("▸ Dataset")


async def test_a_dataset_that_cannot_be_read_shows_why(tmp_path, run_workload):
    run = run_workload("check-data", data=write(tmp_path, FILES | {"train/c.png": PHOTO}))
    async with opened(run.folder, size=(200, 36)) as user:
        await user.sees("▸ Dataset", "c.png has no mask")
