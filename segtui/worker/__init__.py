"""The process in which a workload runs."""
