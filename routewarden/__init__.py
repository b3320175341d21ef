"""Collect driving data in CARLA for days, with nobody watching.

Each name is imported when first used, so that the command starts quickly and the daemon never loads `carla`.
Type checkers read the first branch below, and Python runs the second. A test keeps the two alike.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collector.expert.builtin import Expert as Expert
    from collector.expert.interface import Cause as Cause
    from collector.expert.interface import Decision as Decision
    from collector.expert.interface import Task as Task
    from collector.navigation.course import Course as Course
    from collector.scenarios.parameters import Blueprint as Blueprint
    from collector.scenarios.parameters import Choice as Choice
    from collector.scenarios.parameters import Interval as Interval
    from collector.scenarios.parameters import Location as Location
    from collector.scenarios.parameters import Number as Number
    from collector.scenarios.registry import Script as Script
    from collector.scenarios.registry import scenario as scenario
    from collector.scenarios.stage import Stage as Stage
    from collector.world.scene import Body as Body
    from collector.world.scene import Scene as Scene
    from curation.select.clipper import Clip as Clip
    from curation.select.history import History as History
    from curation.select.stream import Selector as Selector
    from curation.sources.recording import Actor as Actor
    from curation.sources.recording import Frame as Frame
    from routestore.errors import HostNotReadyError as HostNotReadyError
    from routestore.errors import InputError as InputError
    from routewarden.api import audit as audit
    from routewarden.api import clean as clean
    from routewarden.api import curation_settings as curation_settings
    from routewarden.api import evaluate as evaluate
    from routewarden.api import export as export
    from routewarden.api import label as label
    from routewarden.api import run as run
    from routewarden.api import select as select
    from routewarden.api import status as status
    from routewarden.reading.dataset import Dataset as Dataset
    from routewarden.reading.dataset import open as open  # noqa: A004
    from routewarden.reading.sample import Sample as Sample
else:
    _NAMES_BY_MODULE = {
        "routewarden.api": (
            "run",
            "evaluate",
            "status",
            "audit",
            "select",
            "clean",
            "label",
            "export",
            "curation_settings",
        ),
        "routewarden.reading.dataset": ("open", "Dataset"),
        "routewarden.reading.sample": ("Sample",),
        "routestore.errors": ("InputError", "HostNotReadyError"),
        "collector.expert.interface": ("Task", "Decision", "Cause"),
        "collector.expert.builtin": ("Expert",),
        "collector.navigation.course": ("Course",),
        "collector.scenarios.parameters": ("Blueprint", "Choice", "Interval", "Location", "Number"),
        "collector.scenarios.registry": ("Script", "scenario"),
        "collector.scenarios.stage": ("Stage",),
        "collector.world.scene": ("Scene", "Body"),
        "curation.select.stream": ("Selector",),
        "curation.select.history": ("History",),
        "curation.select.clipper": ("Clip",),
        "curation.sources.recording": ("Frame", "Actor"),
    }
    # A star import must not hide Python's own `open`.
    __all__ = [name for names in _NAMES_BY_MODULE.values() for name in names if name != "open"]

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'routewarden' has no attribute {name!r}")
