import pytest

from segtui.data.cells import write_cells
from segtui.worker.reporter import Reporter
from tests.tiny import save_tiny_sam2


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny_sam2(tmp_path_factory.mktemp("tiny-sam2"))


@pytest.fixture
def cells(tmp_path):
    """Five images of two objects each."""
    write_cells(tmp_path / "cells", 5, size=96, cells=2)
    return tmp_path / "cells"


@pytest.fixture
def finetune(run_workload, tiny, cells):
    def run(**options):
        return run_workload("finetune", **{"model": str(tiny), "data": str(cells), "epochs": 2, "lr": 1e-3, **options})

    return run


@pytest.fixture
def losses(monkeypatch):
    """Every loss that is reported, in order."""
    seen, step = [], Reporter.step

    def spy(self, **fields):
        if "loss" in fields:
            seen.append(fields["loss"])
        step(self, **fields)

    monkeypatch.setattr(Reporter, "step", spy)
    return seen
