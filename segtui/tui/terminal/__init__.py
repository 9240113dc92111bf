"""What the terminal can show, and how cells are sent to it."""
