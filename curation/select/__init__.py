"""Keeps the few seconds that are worth learning from."""
