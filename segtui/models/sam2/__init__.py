"""SAM2 on images and on video, with our faster encoder and decoders."""
