"""Sensors, labels and the files of a frame."""
