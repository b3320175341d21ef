"""Scores an agent's drives, and sums them up. Nothing here is training data."""
