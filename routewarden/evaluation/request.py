"""Turns what names an agent, on a command line or in Python, into settings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from routestore.errors import InputError
from routestore.layout import Layout
from routewarden import config
from routewarden.config import Request

EXPERT = "expert"


def make_request(request: Request, given: Mapping[str, Any], evaluating: bool, root: Path | None) -> Request:
    """`given` is by dotted key, with None for what was left out. Any value in it makes the run an evaluation."""
    values = {key: value for key, value in given.items() if value is not None}
    if not (values or evaluating) or root is None:
        return request
    agent = values.get("collector.agent")
    if agent == EXPERT:
        values["collector.agent"] = ""
    stored = config.load(Layout(root), request)[0]
    if not (agent or stored.eval.enabled or stored.collector.agent):
        raise InputError(f"{root} holds no evaluation yet. Name the agent with --agent FILE, or --agent {EXPERT}.")
    return replace(request, values={**request.values, **values, "eval.enabled": True})
