"""Finds bags, reads their files, and decodes their messages."""
