"""Whether torch.compile has a compiler to build with. It needs no torch, so a sweep can ask before its first run."""

from __future__ import annotations

import os
import shutil
import sys

from segtui.errors import UnavailableError


def require_cpp_compiler() -> None:
    name = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")  # as torch chooses
    if not any(map(shutil.which, [name, *name.split()[:1]])):  # CXX may be a command such as "ccache g++"
        raise UnavailableError(
            f'torch.compile needs a C++ compiler, and "{name}" was not found.',
            "Install one (`apt install g++`, `conda install cxx-compiler` or `xcode-select --install`), "
            "point CXX at it, or set compile=false.",
        )
