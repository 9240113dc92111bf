"""Saves over old files in the less direct ways."""

from pathlib import Path

Path("last.pt").write_text("before torch")

from safetensors.torch import save_file  # noqa: E402 # isort: skip (it is what imports torch)

import torch  # noqa: E402

model = torch.nn.Linear(4, 1)
save_file(model.state_dict(), "a.safetensors")
torch.jit.script(model).save("scripted.pt")
torch.jit.save(torch.jit.trace(model, torch.ones(4)), "traced.pt")
with Path("log.csv").open("a") as log:
    log.write("a row\n")
assert Path("log.csv").read_text() == "good\na row\n"

Path("new").mkdir()
torch.save(model.state_dict(), "new/model.pt")
Path("new/model.pt").chmod(0o600)
assert [path.name for path in Path("new").iterdir()] == ["model.pt"]
for link, target in (("latest.pt", "new/model.pt"), ("latest", "new")):
    Path(link).unlink()
    Path(link).symlink_to(target)
Path("draft").symlink_to("new")
Path("draft").replace("best")
Path("draft").write_text("barely trained")
Path("draft").replace("last.pt")
