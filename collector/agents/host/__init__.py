"""Runs in the agent's own interpreter, which may be Python 3.7 without routewarden.

So these modules import only each other, the standard library, `carla` and NumPy, and use no newer syntax.
"""
