"""The scenarios that are staged along a route.

Each type is one short script in `catalogue/`. It is written against `stage.Stage`, which hands out the parts.
"""
