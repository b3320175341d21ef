"""The options that say what to collect, shared by `run`, `eval`, `doctor`, `service` and `submit`."""

import argparse
from pathlib import Path

from routewarden.commands.options import add_settings
from routewarden.config import Request
from routewarden.evaluation.request import make_request

_AGENT_SETTINGS = {
    "agent": "collector.agent",
    "agent_config": "collector.agent_config",
    "evaluator": "eval.evaluator",
    "python": "collector.python",
    "repetitions": "plan.repetitions",
}


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--routes", type=Path, nargs="+", action="extend", default=[], metavar="PATH", help="route XML files or folders"
    )
    parser.add_argument("--count", type=int, metavar="N", help="generate routes until there are N")
    add_settings(parser)


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    """For `eval`. With `service` and `submit`, `--agent` or `--evaluator` makes DIR an evaluation."""
    parser.add_argument("--agent", metavar="FILE", help="the leaderboard agent to evaluate, or `expert` for ours")
    parser.add_argument("--agent-config", metavar="TEXT", help="what the agent's setup() is given")
    parser.add_argument(
        "--evaluator", type=Path, metavar="CHECKOUT", help="score with this leaderboard, Bench2Drive or carla_garage"
    )
    parser.add_argument("--python", metavar="PATH", help="the interpreter of the agent and the evaluator")
    parser.add_argument("--repetitions", type=int, metavar="N", help="drive each route with N seeds")


def request_of(args: argparse.Namespace, evaluating: bool = False) -> Request:
    given = {key: getattr(args, flag, None) for flag, key in _AGENT_SETTINGS.items()}
    return make_request(
        Request(args.config, args.routes, args.count, args.set), given, evaluating, getattr(args, "dir", None)
    )
