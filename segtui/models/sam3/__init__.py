"""SAM3, which finds and tracks objects from text."""
