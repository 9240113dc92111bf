"""The files that `predict` writes: their formats, and the record of which files are ours."""
