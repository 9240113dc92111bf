"""The Review tab: a run's scored images, worst first. It is imported only for a run that has them."""
