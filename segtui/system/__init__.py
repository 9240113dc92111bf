"""The machine: its GPUs, its memory and its processes. Nothing here imports torch."""
