"""Who can reach a run's ports, seen from a second host: two network namespaces joined by a cable."""

import os
import shlex
import subprocess
import sys

import pytest
from support import runs
from support.runs import SMALL, until

ON_EVERY_INTERFACE = """
import sys, simulator.cli, simulator.network
simulator.network.HOST = "0.0.0.0"
simulator.cli.main(sys.argv[1:])
"""
ANSWERING_PORTS = """
import socket, sys
print(*(port for port in range(21000, 21016) if not socket.socket().connect_ex(("10.9.0.1", port))))
"""


@pytest.fixture
def hosts():
    """The words that run a command on either host."""
    if os.geteuid() or subprocess.run(["unshare", "-n", "ip", "link", "add", "type", "veth"], check=False).returncode:
        pytest.skip("needs root, and network namespaces with veth")
    holders = [subprocess.Popen(["unshare", "-n", "cat"], stdin=subprocess.PIPE) for _ in range(2)]
    until(lambda: all(os.readlink(f"/proc/{h.pid}/ns/net") != os.readlink("/proc/self/ns/net") for h in holders))
    on = [["nsenter", f"--net=/proc/{holder.pid}/ns/net"] for holder in holders]
    cable = f"ip link add cable type veth peer name cable netns {holders[1].pid}"
    subprocess.run([*on[0], *cable.split()], check=True)
    for number, host in enumerate(on, 1):
        up = f"ip link set lo up && ip address add 10.9.0.{number}/24 dev cable && ip link set cable up"
        subprocess.run([*host, "sh", "-c", up], check=True)
    yield on
    for holder in holders:
        holder.communicate()


@pytest.mark.parametrize(
    ("settings", "reached"), [({}, []), ({"server.open_ports": True}, ["21000", "21001", "21003"])]
)
def test_server_and_traffic_manager_are_closed_to_other_hosts(run, hosts, monkeypatch, settings, reached):
    monkeypatch.setattr(runs, "ROUTEWARDEN", [*hosts[0], *runs.ROUTEWARDEN])
    server = shlex.join([sys.executable, "-c", ON_EVERY_INTERFACE, "--port", "{port}", "--set", "ticks_per_s=40"])
    run.start("--count", 1, settings=SMALL | settings | {"server.command": server})
    run.driving()
    seen = subprocess.run(
        [*hosts[1], sys.executable, "-c", ANSWERING_PORTS], capture_output=True, text=True, check=True
    )
    assert [port for port in seen.stdout.split() if port != "21002"] == reached
    run.driving(frames=run.driving()["frames"] + 1)


EARLY_VISITOR = """
import os, socket, subprocess, sys
from daemon.processes import identity, sealing
listener = socket.create_server(("10.9.0.1", 21000))
code = "import socket; print(socket.create_connection(('10.9.0.1', 21000), 30).recv(1))"
with subprocess.Popen([*sys.argv[1:], sys.executable, "-c", code]) as visitor, listener.accept()[0]:
    assert sealing.seal([identity.stat(os.getpid())], ()) is None
    visitor.wait()
"""


def test_a_host_that_connected_before_the_port_was_closed_is_cut_off(hosts):
    argv = [*hosts[0], sys.executable, "-c", EARLY_VISITOR, *hosts[1]]
    assert subprocess.run(argv, capture_output=True, text=True, check=True).stdout == "b''\n"
