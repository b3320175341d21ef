"""What the settings of a run say about the kind of its routes. No value holds a command line or a path."""

import os

import msgspec

from collector.external.evaluator import checkout
from collector.preflight import code_digest
from routestore import identity, rig_file
from routestore.errors import InputError
from routestore.frames import presets
from routestore.frames.rig import Rig
from routestore.layout import Layout
from routestore.processes import command
from routewarden.config import Config, Request, load

# Arguments in lower case, up to any `=`. In `server.args`, one that is not known may change the pictures.
_HARMLESS_ARGS = frozenset(
    {"-nosound", "-renderoffscreen", "-unattended", "-nosplash", "-log", "-stdout", "-fullstdoutlogoutput", "-abslog"}
    | {"-carla-server", "-graphicsadapter", "-windowed", "-resx", "-resy"}
)
_RENDERING_ARGS = ("-quality-level", "-ini:", "-execcmds", "-dpcvars", "-opengl", "-nullrhi", "-sm5", "-sm6")
_LOADERS_RIGS = (presets.CAMERA, presets.SIMLINGO, presets.GARAGE)
_HARMLESS_STANDIN = ("version", "reported_version", "ticks_per_s", "camera_ms", "start_s", "load_s", "tick_log")


def _server_args(config: Config) -> str:
    """Of `server.command`, which is mostly about the host, only the words that are known to shape pictures count."""
    server = config.server
    words = command.split("server.command", server.command) if server.command else []
    shaping = {word.lower() for word in words if word.lower().startswith(_RENDERING_ARGS)}
    shaping |= {arg.lower() for arg in server.args if arg.lower().partition("=")[0] not in _HARMLESS_ARGS}
    return f"those with checksum {code_digest.short_digest(map(os.fsencode, sorted(shaping)))}" if shaping else "none"


def _standin(config: Config) -> str:
    defaults = msgspec.structs.asdict(type(config.standin)())
    changed = (
        f"{key}={value}".lower()
        for key, value in msgspec.structs.asdict(config.standin).items()
        if value != defaults[key] and key not in _HARMLESS_STANDIN
    )
    return " ".join(changed) or "the defaults"


def rig_of(config: Config) -> Rig:
    """Reads the rig file, if one is named. An external collector has its own sensors, and is held to the loaders'."""
    rig = rig_file.load(config.collector.sensors)
    if config.collector.is_external and (rig not in _LOADERS_RIGS or config.collector.vehicle):
        raise InputError(
            "An external collector mounts its own sensors on its own vehicle. Leave collector.sensors and "
            "collector.vehicle at their defaults."
        )
    return rig


def _rig(rig: Rig) -> str:
    """A rig file counts by what it says, and not by its path, its comments or the order of its sensors."""
    in_order = msgspec.structs.replace(rig, sensors=tuple(sorted(rig.sensors, key=lambda sensor: sensor.name)))
    described = msgspec.to_builtins(in_order)
    for sensor in described["sensors"]:
        sensor.pop("intrinsics", None)  # their last digit can differ between hosts
    return rig.name or f"a rig file with checksum {code_digest.short_digest([msgspec.json.encode(described)])}"


def _agent(config: Config) -> str:
    if not config.collector.agent:
        return identity.NO_AGENT
    checksum = code_digest.of_agent(config.collector, config.workdir)
    return f"{os.path.basename(config.collector.agent)} with checksum {checksum}"


def _evaluation(config: Config) -> dict[str, str]:
    """What a score depends on besides the agent and the server."""
    if config.eval.evaluator:
        return {identity.EVALUATOR: checkout.locate(config.eval).description(), "seed": str(config.seed)}
    tables = {"[traffic]": config.traffic, "[hazards]": msgspec.structs.replace(config.hazards, types="")}
    checksums = {name: code_digest.short_digest([msgspec.json.encode(table)]) for name, table in tables.items()}
    described = {name: f"the settings with checksum {checksum}" for name, checksum in checksums.items()}
    return {identity.EVALUATOR: identity.OWN_SCORER, "seed": str(config.seed), **described}


def fingerprint(config: Config, server_version: str = "", rig: Rig | None = None) -> dict[str, str]:
    """`rig` is as the run read it at its start. Without it, the rig file is read anew."""
    external = config.collector.is_external
    found = identity.fingerprint_of(msgspec.structs.asdict(config.collector), external, server_version)
    found |= {identity.SERVER_ARGS: _server_args(config), "[standin]": _standin(config)}
    if code := code_digest.of(config.collector, config.workdir, config.hazards.types):
        found[identity.CODE] = code
    if external:
        return found
    found[identity.AGENT] = _agent(config)
    found[identity.DISTURBANCES] = str(config.collector.disturbances).lower()
    if config.eval.enabled:
        found |= _evaluation(config)
    return found | {"collector.sensors": _rig(rig or rig_of(config)), "scoring.leaderboard": config.scoring.leaderboard}


def check_dataset(layout: Layout, config: Config) -> None:
    """Refuses settings that would add another kind of route."""
    identity.check(layout, fingerprint(config), lambda: fingerprint(load(layout, Request())[0]))
