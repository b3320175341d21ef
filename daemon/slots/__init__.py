"""A slot is one server and its collector."""
