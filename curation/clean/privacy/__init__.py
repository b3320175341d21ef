"""Decides what may be written. Only what is known to be safe, or what the user has named, gets through."""
