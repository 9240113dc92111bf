from unittest.mock import Mock

import pytest
from PIL import Image

from segtui.data.cells import write_cells
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.splits import check_and_split, list_data


@pytest.mark.parametrize(
    ("background", "expected"), [("auto", {"blurred-masks", "background"}), ("black", {"blurred-masks"})]
)
def test_doubtful_masks_are_warned_of(tmp_path, background, expected):
    write_cells(tmp_path, 4, size=64, cells=1)
    first, second, *_ = sorted((tmp_path / "masks").iterdir())
    Image.new("L", (64, 64), 255).save(first)
    large = Image.new("RGB", (128, 128))
    large.paste("teal", (31, 31, 91, 91))
    large.reduce(2).save(second)
    options, report = FinetuneOptions(data=tmp_path, background=background), Mock()
    check_and_split(list_data(options, Mock()), options, report)
    assert {call.args[0] for call in report.warn.call_args_list} == expected
