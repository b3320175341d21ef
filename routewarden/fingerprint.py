"""What the settings of a run say about the kind of its routes."""

import msgspec

from routestore import identity
from routewarden.config import Config


def fingerprint(config: Config, server_version: str = "") -> dict[str, str]:
    external = config.collector.is_external
    found = identity.fingerprint_of(msgspec.structs.asdict(config.collector), external, server_version)
    return found if external else found | {"scoring.leaderboard": config.scoring.leaderboard}
