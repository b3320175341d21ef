"""The background traffic."""
