"""Python imports this as it starts, because `segtui run` puts its folder first on PYTHONPATH.

Every Python that a job starts reads this file, so it keeps to syntax that all of them know.
"""

import os
import sys

if os.environ.get("SEGTUI_HOOKS") and sys.version_info[:2] >= (3, 8):
    __import__("_segtui_imports").wait_for_torch()

# Step aside for the sitecustomize that would have run without us. If there is none, the ImportError is the one that
# Python expects, and passes in silence.
_here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]  # noqa: PTH100
_ours = sys.modules.pop("sitecustomize")  # held, as Python 2 empties a module that nothing refers to
__import__("sitecustomize")
