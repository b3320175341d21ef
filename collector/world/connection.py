"""Checks that the `carla` client fits the server's version."""

from typing import Any

import msgspec

from collector.world import server_probe
from routestore.errors import InputError
from routestore.records import ServerFacts

_ON_PYPI = {"0.9.15": "Python 3.10", "0.9.16": "Python 3.10 to 3.12"}


def install_line(release: str) -> str:
    if release in _ON_PYPI:
        return f"pip install carla=={release} (it needs {_ON_PYPI[release]})"
    return f"pip install --force-reinstall --no-index --find-links $CARLA_ROOT/PythonAPI/carla/dist carla=={release}"


def checked_facts(answer: dict[str, Any], allow_mismatch: bool) -> ServerFacts:
    facts = msgspec.convert(answer, ServerFacts)
    if server_probe.mismatched(facts.client_version, facts.version) and not allow_mismatch:
        raise InputError(
            f"The server is CARLA {facts.version}, but the collector's carla package is {facts.client_version}, which "
            f"would crash against it. Run: {install_line(server_probe.release(facts.version) or '')}. "
            "For a build that you know to fit, set collector.allow_version_mismatch = true. "
            "The stand-in takes any: set standin.version."
        )
    return facts
