"""Runs in the evaluator's interpreter, which may be Python 3.7, and imports nothing else of routewarden.

It is a package of its own there, under another name, so its modules import each other relatively.
"""
