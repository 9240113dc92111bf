"""Charts as lines of text, with no knowledge of Textual."""
