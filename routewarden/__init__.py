"""Collect driving data in CARLA for days, with nobody watching."""
