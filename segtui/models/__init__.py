"""Loading and running the models that workloads use."""
