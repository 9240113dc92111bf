"""What the hooks in a user's script have reported, read from outside it and without torch."""
