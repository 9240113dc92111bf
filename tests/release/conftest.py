"""These tests hold what the released manual and `--help` show, and the files that users stored. Nothing else is pinned.

`0.1.0/` and `tests/formats/0.1.0/` were written by that release, through `scripts/record_release.py`, and
`tests/formats/6537ade/` through `scripts/record_models.py`.

When a test here fails, an upgrade would break somebody: change the code, and never the record.
"""

import pytest

from tests.release.project import STORED, Project

pytest.register_assert_rewrite("tests.release.documents")


@pytest.fixture
def project(tmp_path):
    """The folder of somebody who has just upgraded."""
    return Project(tmp_path, STORED)
