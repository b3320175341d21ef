import pytest


@pytest.fixture
def tools(run):
    """A folder for imitations of the host's programs, first on the daemon's PATH."""
    folder = run.root.parent / "bin"
    run.env["PATH"] = f"{folder}:{run.env['PATH']}"
    return folder
