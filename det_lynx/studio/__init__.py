"""Labelling, learning and trying a model on one page. It needs the extra `studio`."""
