"""Asks a server what it is. An external collector's interpreter runs this file too, so it needs only `carla`."""

from __future__ import annotations

import json
import os
import re
import socket
import sys
import time
from typing import Any

import carla

STANDIN_MARKER = "static.prop.routewarden_standin"
PROBE_TIMEOUT_S = 10.0
CLIENT_TIMEOUT_S = 86_400.0  # the daemon judges hangs, from outside and with a deadline for each phase


def release(version: str) -> str | None:
    """`0.9.15-dirty` is 0.9.15. A source build may give a bare hash, which says nothing."""
    match = re.match(r"\d+\.\d+\.\d+", version)
    return match[0] if match else None


def mismatched(client_version: str, server_version: str) -> bool:
    releases = {release(client_version), release(server_version)}
    return len(releases) == 2 and None not in releases


def connect(port: int, cache: str) -> Any:
    """Waits until the server answers. A client made too early never connects, so each try gets a new one.

    `cache` is the folder for the files that the client downloads.
    """
    while True:
        try:
            socket.create_connection(("127.0.0.1", port), PROBE_TIMEOUT_S).close()
            client = carla.Client("127.0.0.1", port)
            client.set_timeout(PROBE_TIMEOUT_S)
            client.get_server_version()
        except (OSError, RuntimeError):
            time.sleep(0.02)
        else:
            client.set_timeout(CLIENT_TIMEOUT_S)
            client.set_files_base_folder(cache)
            return client


def ask(client: Any, allow_mismatch: bool) -> dict[str, Any]:
    """The fields of ServerFacts. On a mismatch only the versions are true: any world query would crash the client."""
    facts = {"version": client.get_server_version(), "client_version": client.get_client_version()}
    if mismatched(facts["client_version"], facts["version"]) and not allow_mismatch:
        return {**facts, "standin": False, "towns": []}
    standin = len(client.get_world().get_blueprint_library().filter(STANDIN_MARKER)) > 0
    towns = sorted({path.rpartition("/")[2] for path in client.get_available_maps()})
    return {**facts, "standin": standin, "towns": towns}


def main(port: str, cache: str, question: str, answer_file: str) -> None:
    """`question` is `facts`, `facts-despite-mismatch`, or a town whose OpenDRIVE is wanted."""
    client = connect(int(port), cache)
    if question.startswith("facts"):
        answer = json.dumps(ask(client, question != "facts"))
    else:
        answer = client.load_world(question).get_map().to_opendrive()
    with open(answer_file, "w", encoding="utf-8") as file:
        file.write(answer)
    os._exit(0)  # the client can abort in an orderly exit


if __name__ == "__main__":
    main(*sys.argv[1:])
