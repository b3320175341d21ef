import shutil

import pytest
from support.runs import Run, names


@pytest.fixture(scope="session")
def _collected(tmp_path_factory, templates):
    started = Run(tmp_path_factory.mktemp("run") / "out", templates)
    settings = started.script((names(2)[1], "collide")) | {"watchdog.attempts": 1, "seed": 0, "slots": 1}
    started.run("--count", 2, settings=settings)
    started.script()
    return started.root


@pytest.fixture
def collected(run, _collected):
    """A finished run of two routes: the first accepted, the second rejected. Later drives are clean."""
    shutil.copytree(_collected, run.root)
    return run
