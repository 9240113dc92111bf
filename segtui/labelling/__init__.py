"""Making and mending labels, apart from the screen and the models. Nothing here imports Textual or torch."""
