import subprocess
import sys
import venv

import pytest

import segtui
from tests.runs import ended, output, start_command, start_python


def test_it_imports_only_the_standard_library_and_does_nothing_outside_a_run(tmp_path, home):
    code = (
        "import sys; before = set(sys.modules); import segtui; segtui.log(loss=1.0, junk=object())\n"
        "import threading; assert threading.active_count() == 1\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() == ["segtui"]
    assert not [*tmp_path.iterdir(), *home.iterdir()]
    assert segtui.log(loss=1.0) is None


def test_it_works_in_a_python_without_segtui_and_never_raises(tmp_path):
    venv.create(tmp_path / "bare")
    code = (
        "import segtui, time\n"
        "for step in range(1, 21):\n"
        "    segtui.log(loss=1 / step, items=8, step=step, total=20, phase='train', junk=[1, 2], lr=1e-3)\n"
        "    print('loss=99'); time.sleep(0.05)\n"
    )
    state = ended(start_command(tmp_path / "bare/bin/python", "-P", "-c", code))
    assert state.status == "ok", output(state.folder)
    loss = state.series("loss").summary()
    assert (loss["count"], loss["first"], loss["last"], loss["max"]) == (20, 1, 0.05, 1)
    assert 20 < state.mean_fps <= 160
    assert (state.progress.phase, state.progress.done, state.progress.total) == ("train", 20, 20)
    assert (state.series("lr").total.last, state.lost_events) == (1e-3, 20)


def test_it_survives_the_loss_of_its_run_folder():
    code = "import os, segtui; os.environ['SEGTUI_ATTEMPT_DIR'] = '/no/such'; segtui.log(loss=1.0); print('fine')"
    state = ended(start_python(code))
    assert (state.status, output(state.folder)) == ("ok", "fine\n")


def test_torchrun_ranks_and_loader_workers_all_report(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import segtui, time, torch\n"
        "class Data(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 10\n"
        "    def __getitem__(self, index):\n"
        "        segtui.log(read_ms=1.0); return index\n"
        "segtui.log(ready=1)\n"
        "for batch in torch.utils.data.DataLoader(Data(), num_workers=2):\n"
        "    segtui.log(loss=torch.ones(1, requires_grad=True) * 0.5, items=1); time.sleep(0.1)\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    state = ended(start_command(*torchrun, "--master-port=29617", script), 200)
    assert state.status == "ok", output(state.folder)
    assert [state.series(name).total.count for name in ("ready", "loss", "read_ms")] == [2, 20, 20]
    assert (state.series("loss").total.mean, state.lost_events) == (0.5, 0)


@pytest.mark.gpu
def test_cuda_tensors_are_read_late_but_right():
    code = (
        "import segtui, time, torch\n"
        "total = torch.zeros((), device='cuda')\n"
        "for step in range(100):\n"
        "    total += 1; segtui.log(loss=total); time.sleep(0.02)\n"
    )
    state = ended(start_python(code), 200)
    assert (state.series("loss").total.sum, state.series("torch_allocated_bytes").total.last > 0) == (5050, True)
    assert state.peak["gpu_bytes"] > 0


def test_a_dict_is_taken_and_a_bare_number_is_counted_as_dropped():
    state = ended(start_python("import segtui; segtui.log({'val/iou': 0.5}, loss=1.0); segtui.log(0.3)"))
    assert (state.status, state.series("val/iou").total.last, state.lost_events) == ("ok", 0.5, 1)
