"""Built-in workloads. Each folder holds one, as `WORKLOAD`, and imports without torch."""
