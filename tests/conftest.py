from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public test data beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("needs the public test data in ../shared")
    return path


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    from support.runs import write_templates

    folder = tmp_path_factory.mktemp("templates")
    write_templates(folder)
    return folder


@pytest.fixture
def run(tmp_path_factory, templates):
    """A dataset to run the real daemon on. Its path holds no test name, which the loaders might trip over."""
    from support.runs import Run

    started = Run(tmp_path_factory.mktemp("run") / "out", templates)
    yield started
    started.close()
