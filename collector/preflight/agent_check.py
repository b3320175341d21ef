"""Checks the settings that name a user's agent. Nothing is imported."""

import os
import shutil

from collector.settings import CollectorSettings
from routestore.errors import InputError


def check(settings: CollectorSettings) -> None:
    if settings.disturbances and (settings.agent or settings.is_external):
        raise InputError("collector.disturbances works only on our own collector's expert, with no collector.agent.")
    if not settings.agent:
        if settings.agent_config:
            raise InputError("collector.agent_config is set, and collector.agent is not. Name the agent's file.")
        return
    if settings.is_external:
        raise InputError('An external collector cannot host collector.agent. Set one of them to "".')
    if not settings.agent.endswith(".py") or not os.path.isfile(settings.agent):
        raise InputError(f"collector.agent: {settings.agent} is no Python file. Name the file with get_entry_point().")
    if settings.python and not shutil.which(settings.python):
        raise InputError(f"collector.python: {settings.python} cannot be run. Check the path.")
