"""The name that `segtui.launch.control` had in release 0.1.0, for scripts that stop or resume runs through it."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("segtui.launch.control")
