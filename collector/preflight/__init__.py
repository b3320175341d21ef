"""Checks that need no server: whether the routes can be planned, and whether the user's code has changed."""
