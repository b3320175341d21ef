"""Keeps an evaluator to the server and the ports that it is given. No file of its checkout is changed."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from types import ModuleType
from typing import Any

_STARTS_SERVER = re.compile(r"Carla(UE4|Unreal)\.sh")
_KILLS = re.compile(r"(^|[\s|;&(/])(p?kill|killall)(\s|$)")


def _skip_wait_for_server() -> None:
    """Bench2Drive sleeps for 30 s or more while its server boots, in the function that starts it.

    Only that call's first sleep is skipped. Any other, as in the agent or on another thread, is real.
    """
    launch = sys._getframe()
    while launch.f_back and launch.f_code.co_filename in (__file__, subprocess.__file__):
        launch = launch.f_back
    sleep = time.sleep

    def skip(seconds: float) -> None:
        if sys._getframe(1) is launch:
            time.sleep = sleep
        else:
            sleep(seconds)

    time.sleep = skip  # type: ignore[assignment]


def _is_blocked(command: Any) -> bool:
    words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    line = " ".join(map(os.fsdecode, words))
    if not (_KILLS.search(line) or _STARTS_SERVER.search(line)):
        return False
    print(f"routewarden supervises the server, so this was not run: {line}", flush=True)
    if not _KILLS.search(line):
        _skip_wait_for_server()
    return True


def block_commands() -> None:
    """From now on, a command that would start a server or kill processes runs `true` in its place."""
    start, system = subprocess.Popen.__init__, os.system

    def guarded_start(self: Any, args: Any, *others: Any, **options: Any) -> None:
        if not isinstance(args, (str, bytes, os.PathLike)):
            args = list(args)
        start(self, ["true"] if _is_blocked(args) else args, *others, **options)

    subprocess.Popen.__init__ = guarded_start  # type: ignore[method-assign]
    os.system = lambda command: 0 if _is_blocked(command) else system(command)


def keep_ports(evaluator: ModuleType, tm_port: int) -> None:
    """Bench2Drive would step past our server's port as taken. carla_garage would take any port from 2000 up."""
    if hasattr(evaluator, "find_free_port"):
        vars(evaluator)["find_free_port"] = lambda port: port
    if hasattr(evaluator.LeaderboardEvaluator, "find_free_port"):
        evaluator.LeaderboardEvaluator.find_free_port = lambda *_, **__: tm_port


def find_weather_table(evaluator: ModuleType) -> None:
    """Bench2Drive reads it by a path from its checkout's root, while the agent's paths count from the user's folder."""
    look_up = getattr(evaluator, "get_weather_id", None)
    if look_up is None:
        return

    def from_checkout(weather: Any) -> Any:
        before = os.getcwd()
        os.chdir(os.path.dirname(os.environ["LEADERBOARD_ROOT"]))
        try:
            return look_up(weather)
        finally:
            os.chdir(before)

    vars(evaluator)["get_weather_id"] = from_checkout
