"""Loss, speed and progress from what a command prints, or writes for TensorBoard. Standard library only."""
