"""A run over many files: listing and sharding them, skipping what is done, and keeping count."""
