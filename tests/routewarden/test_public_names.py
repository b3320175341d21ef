"""The package's public names: typed for a type checker, and imported late for Python."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import routewarden


def test_a_type_checker_sees_the_names_that_python_finds():
    tree = ast.parse(Path(routewarden.__file__).read_text())
    [branch] = [node for node in tree.body if isinstance(node, ast.If)]
    typed = {
        name.asname: getattr(importlib.import_module(line.module), name.name)
        for line in branch.body
        for name in line.names
    }
    assert typed == {name: getattr(routewarden, name) for name in (*routewarden.__all__, "open")}
    assert "open" not in routewarden.__all__


def test_the_daemon_loads_no_heavy_package_and_status_not_even_the_daemon():
    def modules(code):
        return set(subprocess.check_output([sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]).split())

    assert not {b"carla", b"numpy", b"cv2"} & modules("import routewarden.running")
    loaded = modules("import routewarden; routewarden.status('/dev/null')")
    assert not {b"daemon.loop", b"structlog", b"prometheus_client"} & loaded
