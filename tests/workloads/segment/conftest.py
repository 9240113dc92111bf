import pytest

from tests.tiny import save_tiny_sam2


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options under which a random model gives masks."""
    model = save_tiny_sam2(tmp_path_factory.mktemp("tiny"))
    return {"model": str(model), "points_per_side": 2, "conf": 0, "stability": 0, "iou": 1}


@pytest.fixture
def segment(run_workload, tiny):
    return lambda **options: run_workload("segment", **(tiny | options))
