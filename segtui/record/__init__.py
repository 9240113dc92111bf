"""What a run folder holds, and how it is written and read. Standard library only."""
