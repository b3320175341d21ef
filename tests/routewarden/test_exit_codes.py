"""Neither a reader that has left nor an odd argument changes an exit code or ends in a traceback."""

import os
import pty
import subprocess

import pytest
from support import inprocess
from support.runs import ROUTEWARDEN


def exit_code(descriptor, *arguments):
    try:
        argv = [*ROUTEWARDEN, *map(str, arguments)]
        return subprocess.run(argv, stdout=descriptor, stderr=descriptor, timeout=60, check=False).returncode
    finally:
        os.close(descriptor)


def closed(make):
    reader, writer = make()
    os.close(reader)
    return writer


def test_a_closed_pipe_or_terminal_changes_no_exit_code(collected):
    root = collected.root
    assert exit_code(closed(os.pipe), "status", root, "--watch") == 3
    assert exit_code(closed(os.pipe), "logs", root, "--follow") == 0
    assert exit_code(closed(pty.openpty), "stop", root / "absent") == 2
    assert (
        subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "-", *ROUTEWARDEN, "status", root], check=False).returncode
        == 3
    )
    assert exit_code(os.open("/dev/full", os.O_WRONLY), "status", root) == 75


COMMANDS = [
    *(f"{verb} ODD" for verb in ("status", "stop", "logs", "retry", "audit", "report", "service", "alerts")),
    *(
        "drop ODD --town a",
        "language ODD --checkout ODD",
        "run ODD",
        "import ODD new",
        "run new --config ODD",
        "run new --routes ODD",
    ),
    *("run new --set ODD", "run new --set server.maps=ODD", "run new --set seed=ODD"),
]


@pytest.mark.parametrize(
    "odd", ["loop", "loop/a", "dangling", "file", "file/a", "n" * 300, "\udcff", "a\nb", "~nobody-"]
)
def test_an_odd_path_gets_a_message(run, monkeypatch, odd):
    monkeypatch.chdir(run.root.parent)
    os.symlink("loop", "loop")
    os.symlink("nowhere", "dangling")
    run.root.with_name("file").write_bytes(b"\xff\x00")
    for line in COMMANDS:
        assert inprocess.main([word.replace("ODD", odd) for word in line.split()]) in (2, 4), line
    assert sorted(os.listdir()) == ["dangling", "file", "loop"]
