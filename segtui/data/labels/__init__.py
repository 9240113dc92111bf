"""The labels of an image, as mask files or drawn shapes, and the classes that they stand for."""
