import pytest

from tests.predictions import save_model, save_scene


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model") / "checkpoint")


@pytest.fixture
def data(tmp_path):
    for seed, name in enumerate(["a.jpg", "b.v2.png", "sub/é c.png"]):
        save_scene(tmp_path / "in" / name, seed)
    return tmp_path / "in"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(run_workload, checkpoint, data, output):
    given = {"model": str(checkpoint), "data": data, "output": output}
    return lambda **options: run_workload("predict", **(given | options))
