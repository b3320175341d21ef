"""systemd's notification protocol: datagrams to $NOTIFY_SOCKET."""

import os
import socket
from contextlib import suppress


def notify(**fields: object) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    lines = (f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
        target = "\0" + address[1:] if address.startswith("@") else address
        sender.sendto("\n".join(lines).encode(errors="replace"), socket.MSG_DONTWAIT, target)
