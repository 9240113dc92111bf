"""Starting runs, watching them from outside, and recording how they end. Nothing here imports torch."""
