"""What screens draw from: frozen snapshots of runs, and the threads that read them."""
