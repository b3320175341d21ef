"""The command line and the faults, on real processes. A bare client speaks the protocol, so that nothing aborts."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import time

import msgpack
import psutil
import pytest
from support.standin import command, free_ports, standin, standin_process

from simulator import blueprints
from simulator.cli import main

LIBRARY = blueprints.library("ue4")


class Wire(contextlib.ExitStack):
    def __init__(self, port):
        super().__init__()
        self.port, self.unpacker = port, msgpack.Unpacker()
        self.socket = self.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))

    def send(self, method, *arguments):
        self.socket.sendall(msgpack.packb([0, 0, method, [[False], *arguments]]))

    def __call__(self, method, *arguments):
        self.send(method, *arguments)
        while not (replies := list(self.unpacker)):
            data = self.socket.recv(1 << 20)
            if not data:
                raise ConnectionResetError
            self.unpacker.feed(data)
        _, _, error, result = replies[0]
        return error or result[0][-1]

    def synchronous(self):
        self("set_episode_settings", [True, False, [True, 0.05], *self("get_episode_settings")[3:]])
        return self

    def spawn(self, type_id, x=0, y=0, parent=0, **attributes):
        values = {name: choices[0] for name, _, choices, _ in LIBRARY[type_id].attributes} | attributes
        description = [0, type_id, [[name, 0, value] for name, value in values.items()]]
        return self("spawn_actor_with_parent", description, [[x, y, 2 * bool(parent)], [0, 0, 0]], parent)[0]

    def camera(self):
        """Returns a function that reads the next frame number and pixels of a camera on a moving car."""
        car = self.spawn("vehicle.audi.tt", 140, -108.25)
        self("enable_actor_constant_velocity", car, [10, 0, 0])
        sensor = self.spawn("sensor.camera.rgb", parent=car, image_size_x="64", image_size_y="32")
        self("get_sensor_token", sensor)
        stream = self.enter_context(socket.create_connection(("127.0.0.1", self.port + 1), timeout=60))
        stream.sendall(struct.pack("<I", sensor))
        file = self.enter_context(stream.makefile("rb"))

        def read():
            message = file.read(*struct.unpack("<I", file.read(4)))
            return struct.unpack_from("<Q", message, 8)[0], message[60:]

        return read


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run(*faults):
    with free_ports() as port:
        return subprocess.run(command(port, faults=faults), capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--port x", "invalid int"),
        ("--port 65535", "from 1 to 65533"),
        ("--maps /nonexistent", "no .xodr file"),
        ("--set powr=1", "a key from version"),
        ("--set power", "KEY=VALUE"),
        ("--set power=0", "$.power"),
        ("--set profile=ue6", "$.profile"),
        ("--fault crash", "choose from segfault"),
        ("--fault segfault:tik=3", "tik"),
        ("--fault segfault:tick=soon", "$.tick"),
        ("--fault segfault:x=3", "both x and y"),
        ("--fault exit:starts=2", "both starts and counter"),
        ("--fault exit:starts=2,counter=/nonexistent/n", "cannot write the counter"),
    ],
)
def test_bad_input_gets_one_message(capsys, arguments, words):
    assert main(["--port", "1", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("routewarden sim: ")
    assert words in err


def test_it_listens_on_three_loopback_ports_and_survives_bad_calls():
    with standin_process(reported_version=1234567, env={}) as (process, port), Wire(port) as wire:
        listening = {c.laddr for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"}
        assert listening == {("127.0.0.1", port + offset) for offset in range(3)}
        with Wire(port) as other:
            other.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert other.socket.recv(1) == b""
        assert "does not have the call" in wire("start_recorder")
        assert "bad arguments" in wire("destroy_actor")
        assert "could not be found" in wire("destroy_actor", 9999)[0]
        assert wire("version") == "1234567"


@pytest.mark.parametrize("offset", range(3))
def test_a_taken_port_is_a_bind_error_and_then_a_segfault(offset):
    with free_ports() as port, socket.create_server(("127.0.0.1", port + offset)):
        server = subprocess.run(command(port), capture_output=True, text=True, timeout=60, check=False)
    assert server.returncode == -signal.SIGSEGV
    assert "bind: Address already in use" in server.stderr


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("exit", 1, ""),
        ("exit:code=0", 0, ""),
        ("root", -signal.SIGABRT, "root privileges"),
        ("gpu-lost:after=0.05", -signal.SIGSEGV, "VK_ERROR_DEVICE_LOST"),
    ],
)
def test_failed_starts(fault, status, words):
    server = run(fault)
    assert (server.returncode, server.stdout.count("\n")) == (status, 2)
    assert words in server.stderr


def test_a_counter_limits_a_fault_to_the_first_starts(tmp_path):
    faults = [f"exit:code={n},starts={n},counter={tmp_path / 'starts'}" for n in (1, 2)]
    assert [run(*faults, "exit:code=7").returncode for _ in range(3)] == [1, 2, 7]


@pytest.mark.parametrize(("trigger", "ticks"), [("tick=4", 4), ("x=145,y=-108,radius=2.1", 7)])
def test_a_segfault_by_tick_or_by_place(trigger, ticks):
    with standin_process(faults=[f"segfault:{trigger}"]) as (process, port), Wire(port) as wire:
        wire.synchronous().camera()
        for _ in range(ticks - 1):
            wire("tick_cue")
        assert wire("version")
        wire.send("tick_cue")
        assert process.wait(60) == -signal.SIGSEGV


@pytest.mark.parametrize("trigger", ["load=2", "town=Town90_Opt"])
def test_a_segfault_by_load_or_by_town(trigger):
    with standin_process(faults=[f"segfault:{trigger}"]) as (process, port), Wire(port) as wire:
        assert wire("load_new_episode", "Town90", True, 0) is False
        wire.send("load_new_episode", "Town90_Opt", True, 0)
        assert process.wait(60) == -signal.SIGSEGV


def test_spoiled_late_and_dropped_pictures():
    faults = ["black:tick=2,ticks=1", "white:tick=3,ticks=1", "frozen:tick=4,ticks=2", "drop:tick=6,ticks=1"]
    with standin(faults=[*faults, "late:tick=7,ticks=1,by=2"], version="0.9.16") as port, Wire(port) as wire:
        read = wire.synchronous().camera()
        frames = [wire("tick_cue") for _ in range(9)]
        numbers, pictures = zip(*(read() for _ in range(8)), strict=True)
    assert [frames.index(number) + 1 for number in numbers] == [1, 2, 3, 4, 5, 8, 7, 9]
    assert (set(pictures[1][::4]), set(pictures[2])) == ({0}, {255})
    assert pictures[3] == pictures[4]
    assert len(set(pictures)) == 7


def test_withheld_ticks_leave_calls_answered_until_it_goes_mute():
    with standin(faults=["withhold:tick=2", "mute:tick=4"]) as port, Wire(port) as wire:
        first = wire.synchronous()("tick_cue")
        assert [wire("tick_cue") for _ in range(3)] == [first + 1] * 3
        wire.socket.settimeout(0.2)
        with pytest.raises(TimeoutError):
            wire("version")


def test_a_freeze_then_a_busy_loop_that_ignores_term():
    with standin_process(faults=["ignore-term", "freeze:tick=1", "busy:tick=2"]) as (process, port), Wire(port) as wire:
        server = psutil.Process(process.pid)
        wire.synchronous()("tick_cue")
        wait_for(lambda: server.status() == psutil.STATUS_STOPPED)
        server.resume()
        wire("tick_cue")
        server.terminate()
        used = server.cpu_times().user
        wait_for(lambda: server.cpu_times().user > used + 0.1)
        assert process.poll() is None


def test_leaks_a_flood_and_a_segfault_on_term(tmp_path):
    faults = ["leak:mb=8", "fd-leak", "flood:kb=100", "segfault-on-term"]
    with (
        (tmp_path / "log").open("w") as log,
        standin_process(faults=faults, output=log) as (process, port),
        Wire(port) as wire,
    ):
        server = psutil.Process(process.pid)
        wire.synchronous()
        memory, descriptors = server.memory_info().rss, server.num_fds()
        for _ in range(5):
            wire("tick_cue")
            with Wire(port) as visitor:
                visitor("version")
        assert server.memory_info().rss - memory > 35 * 2**20
        assert server.num_fds() - descriptors >= 9
        assert os.path.getsize(log.name) > 500_000
        process.terminate()
        assert process.wait(60) == -signal.SIGSEGV


def test_delays_last_at_least_as_long_as_asked(tmp_path):
    """Only lower bounds, which a slow machine cannot break."""
    log, began = tmp_path / "ticks", time.monotonic()
    faults = [
        "slow-start:seconds=0.3",
        "slow-load:seconds=0.2",
        "long-tick:tick=2,seconds=0.2",
        "slowdown:tick=3,ms=60",
    ]
    with standin(faults=faults, ticks_per_s=25, tick_log=log) as port, Wire(port) as wire:
        assert time.monotonic() - began >= 0.3
        for _ in range(5):
            wire.synchronous()("tick_cue")
        wire("version")
        began = time.monotonic()
        wire("load_new_episode", "", False, 0)
        assert time.monotonic() - began >= 0.2
    lengths = [float(end) - float(start) for start, end, _ in map(str.split, log.read_text().splitlines())]
    assert all(length >= least - 1e-5 for length, least in zip(lengths, (0.04, 0.2, 0.04, 0.06, 0.12), strict=True))
