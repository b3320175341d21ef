"""Collect driving data in CARLA for days, with nobody watching.

Each name is imported when first used, so that the command starts quickly and the daemon never loads `carla`.
"""

import importlib

_HOMES = {
    "routewarden.api": ("run", "status", "audit", "select", "clean", "label", "curation_settings"),
    "routestore.errors": ("InputError", "HostNotReadyError"),
    "collector.expert.interface": ("Task", "Decision", "Cause"),
    "collector.expert.builtin": ("Expert",),
    "collector.navigation.course": ("Course",),
    "collector.world.scene": ("Scene", "Body"),
    "curation.select.stream": ("Selector",),
    "curation.select.history": ("History",),
    "curation.select.clipper": ("Clip",),
    "curation.sources.recording": ("Frame", "Actor"),
    "curation.export.mcap": ("export",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'routewarden' has no attribute {name!r}")
