import pytest


@pytest.fixture(autouse=True)
def _own_key(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("ROUTEWARDEN_KEY", "a key that only these tests use")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
