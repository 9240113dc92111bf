"""Starting, stopping and resuming runs, sweeps and Slurm jobs. Nothing here imports torch."""
