"""Drives one route at a time through the real carla client."""
