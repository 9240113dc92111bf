"""The parts of the labelling screen: the viewer with a pen, the image in hand, the worker and the trainings."""
