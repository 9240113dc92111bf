"""One reader for each way in which labelled datasets are published. `layouts` tries them in turn."""
