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
    """`given` is by dotted key, with None for what was left out.

    An agent or an evaluator in it makes the run an evaluation. Its other values suit a student's run as well.
    """
    values = {key: value for key, value in given.items() if value is not None}
    if root is None:
        return request
    if evaluating or values.keys() & {"collector.agent", "eval.evaluator"}:
        stored = config.load(Layout(root), request)[0]
        if not (values.get("collector.agent") or stored.eval.enabled or stored.collector.agent):
            raise InputError(f"{root} holds no evaluation yet. Name the agent with --agent FILE, or --agent {EXPERT}.")
        values["eval.enabled"] = True
    if values.get("collector.agent") == EXPERT:
        values["collector.agent"] = ""
    return replace(request, values={**request.values, **values})
