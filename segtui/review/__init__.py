"""A run's scored images, kept so that people can see where the masks are wrong."""
