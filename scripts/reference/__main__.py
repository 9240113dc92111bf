from scripts.reference import REFERENCE, build

REFERENCE.mkdir(exist_ok=True)
for path, text in build().items():
    path.write_text(text, "utf-8")
