"""What each part of a screen says, as functions from a snapshot to styled lines."""
