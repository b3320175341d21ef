import pytest


@pytest.fixture(autouse=True)
def _own_key(monkeypatch):
    monkeypatch.setenv("ROUTEWARDEN_KEY", "a key that only these tests use")
