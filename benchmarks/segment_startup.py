"""How long after the command is typed a manifest of a million entries, with captions, has the model at work."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Figure, finish, test_data
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder

CAPTION = "A person walks along a beach while the camera follows from behind. " * 3
ROUNDS = 3


def save_dataset(root: Path, entries: int) -> int:
    """Only the first clip exists, since the run is stopped once it has begun. Returns the manifest's size."""
    for folder, name in (("clips", "bedroom.mp4"), ("tracks", "bedroom.npz")):
        (root / folder).mkdir()
        shutil.copyfile(test_data() / "clips" / folder / name, root / folder / name.replace("bedroom", "clip_0000000"))
    rest = json.dumps({"cap": [CAPTION], "fps": 24.0, "resolution": {"width": 960, "height": 540}})[1:]
    rows = ",\n".join(f'{{"path": "clip_{index:07}.mp4", {rest}' for index in range(entries))
    return (root / "videos2caption.json").write_text(f"[{rows}]")


def start_once(root: Path) -> tuple[float, float]:
    """Seconds until the first frame and its tracks are read, and until the loaded model is given that frame."""

    def segtui(*arguments: str) -> str:
        environment = os.environ | {"SEGTUI_HOME": str(root / "home")}
        return subprocess.check_output([sys.executable, "-m", "segtui", *arguments], env=environment, text=True)

    typed = time.time()
    run = segtui("--preset", "openvid-tracks", f"--set=data={root}", "--set=overwrite=true", "--detach").strip()
    try:
        while True:
            state = read_run(RunFolder(root / "home" / "runs" / run))
            names = [name for _, name in state.phases]
            if "loading the model" in names[:-1]:
                loading = names.index("loading the model")
                return state.phases[loading][0] - typed, state.phases[loading + 1][0] - typed
            if not state.live:
                sys.exit(f"The run ended before it began work: {state.cause}")
            time.sleep(0.25)
    finally:
        segtui("stop", run)
        while read_run(RunFolder(root / "home" / "runs" / run)).live:
            time.sleep(0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    entries = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as folder:
        size = save_dataset(Path(folder), entries)
        read_s, working_s = zip(*(start_once(Path(folder)) for _ in range(ROUNDS)), strict=True)
    finish(
        "segment_startup",
        Figure("seconds until the first item is read", statistics.median(read_s), at_most=10),
        Figure("seconds until the model has it", statistics.median(working_s), at_most=10),
        entries=entries,
        manifest_bytes=size,
        rounds_s=working_s,
    )


if __name__ == "__main__":
    main()
