import json
import shutil

import pytest
from support import inprocess, labels

from curation.label.auto import auto
from curation.settings import CurationSettings


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return labels.write_dataset(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def labelled(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled") / "labels"
    auto(scenes, folder, CurationSettings(), jobs=1)
    return folder


@pytest.fixture
def out(labelled, tmp_path):
    """A label folder of the scenes that a test may change."""
    return shutil.copytree(labelled, tmp_path / "labels")


@pytest.fixture
def label(capsys):
    """Runs a step, checks its exit code, and gives its JSON, or its message if it refused."""

    def run(*arguments, code=0):
        assert inprocess.main(["label", *map(str, arguments), "--json"]) == code, capsys.readouterr()
        said = capsys.readouterr()
        return said.err if code in (2, 75) else json.loads(said.out)

    return run


@pytest.fixture
def studio(monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", labels.TOKEN)
    with labels.studio() as server:
        yield server
