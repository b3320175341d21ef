"""Judges routes from their files. Never imports carla."""
