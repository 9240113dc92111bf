"""Running a model over new images: tiling, the kinds of model, the items of a run and the output formats."""
