"""The three evaluators call an agent in different ways. The agent's class shows which of them it was written for."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any

LEADERBOARD, BENCH2DRIVE, GARAGE = "leaderboard", "bench2drive", "carla_garage"
BENCH2DRIVE_VARIABLE = "IS_BENCH2DRIVE"
_NO_SERVER = ("localhost", 0, False)  # host, port and debug. With the real port, an agent could read the whole world.


def prepare_environment(base_class: type) -> None:
    """Bench2Drive's agents read these variables as they are imported. Its launch script sets them."""
    if hasattr(base_class, "get_hero"):
        os.environ.setdefault(BENCH2DRIVE_VARIABLE, "True")
    os.environ.setdefault("ROUTES", "routes.xml")


def dialect_of(agent_class: type) -> str:
    first_parameter = next(iter(inspect.signature(agent_class).parameters), "")
    if "conf" in first_parameter:  # `path_to_conf_file`, where the others take a host
        return GARAGE
    return BENCH2DRIVE if os.environ.get(BENCH2DRIVE_VARIABLE) else LEADERBOARD


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """Passes as many of the arguments as it takes. Forks of each evaluator have added and dropped some at the end."""
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return function(*arguments)
    count = sum(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
    return function(*arguments[:count])


def _required(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)


def construct(agent_class: type, dialect: str, config: str, route_name: str) -> Any:
    return _call(agent_class, *((config, route_name) if dialect == GARAGE else _NO_SERVER))


def set_up(agent: Any, dialect: str, config: str, route_name: str) -> None:
    """The third argument of carla_garage's evaluator is the Traffic Manager, which is withheld."""
    if dialect == GARAGE or _required(agent.setup) > 1:
        _call(agent.setup, config, route_name, None)
    else:
        agent.setup(f"{config}+{route_name}" if dialect == BENCH2DRIVE else config)


def destroy(agent: Any) -> None:
    """carla_garage's evaluator passes the route's results, or None. Here a route is scored later."""
    if hasattr(agent, "destroy"):
        agent.destroy(*[None] * _required(agent.destroy))
