"""Saves over old files in the less direct ways."""

from pathlib import Path

from safetensors.torch import save_file  # isort: skip (it is what imports torch)

import torch

model = torch.nn.Linear(4, 1)
save_file(model.state_dict(), "a.safetensors")
torch.jit.script(model).save("scripted.pt")
torch.jit.save(torch.jit.trace(model, torch.ones(4)), "traced.pt")
with Path("log.csv").open("a") as log:
    log.write("a row\n")
Path("seen").write_text(Path("log.csv").read_text())

Path("new").mkdir()
torch.save(model.state_dict(), "new/model.pt")
for link, target in (("latest.pt", "new/model.pt"), ("latest", "new")):
    Path(link).unlink()
    Path(link).symlink_to(target)
Path("draft").symlink_to("new")
Path("draft").replace("best")
Path("draft").write_text("barely trained")
Path("draft").replace("last.pt")
