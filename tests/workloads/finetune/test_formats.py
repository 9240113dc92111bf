import pytest

from tests.data.formats.test_published import LAYOUTS
from tests.data.made import write


@pytest.mark.parametrize(
    ("layout", "images", "objects"), [("roboflow-yolo", 4, 8), ("brats", 4, 8), ("oxford-pets", 2, 2)]
)
def test_it_trains_on_polygons_volumes_and_trimaps(finetune, tmp_path, layout, images, objects):
    run = finetune(data=str(write(tmp_path / "data", LAYOUTS[layout].files)), epochs=1)
    assert (run.results["images"], run.results["objects"]) == (images, objects)
    assert run.results["steps"] > 0 and run.results["iou_after"] is not None
