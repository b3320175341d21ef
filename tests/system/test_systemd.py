"""The generated units under a real systemd, which runs as a user manager in namespaces of its own."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import ROUTEWARDEN, routewarden, sets

from daemon.deployment.systemd_units import unit_name

MANAGER = "/lib/systemd/systemd"
AWKWARD = """out "a" 100%n $HOME; b's \\x"""

pytestmark = [pytest.mark.system, pytest.mark.skipif(not Path(MANAGER).exists(), reason="systemd is not installed")]


@pytest.mark.parametrize("scope", ["--user", "--system"])
def test_the_units_pass_verification(run, scope):
    printed = routewarden("service", run.root.parent / AWKWARD, scope, "--count=1", "--set=on_event=true")
    assert printed.returncode == 0, printed.stderr
    paths = []
    for text in printed.stdout.split("# routewarden-")[1:]:
        name, _, body = text.partition("\n")
        paths.append(run.root.parent / f"routewarden-{name}")
        paths[-1].write_text(body)
    assert len(paths) == {"--user": 1, "--system": 3}[scope]
    assert ("IPAddressDeny=any" in paths[0].read_text()) == (scope == "--system")
    verified = subprocess.run(
        ["systemd-analyze", "verify", "--recursive-errors=no", *paths], capture_output=True, check=False
    )
    assert (verified.returncode, verified.stderr) == (0, b"")


def under_systemd(folder, units, steps):
    """Runs a shell script beside a manager that knows `units`. Leaving the PID namespace ends everything."""
    if os.geteuid():
        pytest.skip("needs root, for namespaces and a cgroup")
    mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True, text=True, check=False)
    if not mounts.stdout:
        pytest.skip("needs cgroup v2")
    for target in ("default", "basic", "shutdown"):
        (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    group = Path(mounts.stdout.split()[0]) / f"routewarden-test-{os.getpid()}"
    (folder / "inside.sh").write_text(f"""set -ex
ip link set lo up
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/system /run/user
export HOME={folder} XDG_RUNTIME_DIR=/run/user SYSTEMD_UNIT_PATH={units}
. {Path(__file__).with_name("await.sh")}
{MANAGER} --user --log-target=console &
await 'test -S /run/user/systemd/private'
{steps}
""")
    group.mkdir()
    try:
        enter = f"echo $$ > {group}/cgroup.procs; exec unshare -mCnpf --kill-child --mount-proc bash {folder}/inside.sh"
        done = subprocess.run(
            ["sh", "-c", enter], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, timeout=400
        )
    finally:
        for inner, _, _ in os.walk(group, topdown=False):
            os.rmdir(inner)
    assert done.returncode == 0, done.stdout[-6000:]


def test_the_service_is_ready_comes_back_stops_and_stays_down_when_done(run):
    folder = run.root.parent
    root, env = folder / AWKWARD, run.env | {"XDG_CONFIG_HOME": str(folder)}
    settings = run.script(("", "escape")) | {"disk.min_free_mib": 1}
    assert routewarden("service", root, "--install", "--count=2", *sets(settings), env=env).returncode == 0
    units, unit = folder / "systemd/user", f"{unit_name(root)}.service"
    (units / f"{unit}.d").mkdir()
    (units / f"{unit}.d/quick.conf").write_text("[Service]\nWatchdogSec=6\nRestartSec=0\n")
    under_systemd(
        folder,
        units,
        f"""
show() {{ systemctl --user show --value -p "$1" {unit}; }}
status() {{ {shlex.join([*ROUTEWARDEN, "status", str(root)])}; }}
ours() {{ grep -las ROUTEWARDEN_OWNER /proc/[0-9]*/environ; }}
systemctl --user start {unit}
test "$(show ActiveState) $(show OOMPolicy)" = "active continue"
await 'status | grep -q driving'
show StatusText | grep "0 of 2 routes"
sleep 7; test "$(show NRestarts)" = 0
for signal in KILL STOP; do
    pid=$(show MainPID); kill -$signal $pid
    await '[ "$(show MainPID)" != $pid ] && [ "$(show ActiveState)" = active ] && status | grep -q driving'
done
test "$(show NRestarts)" = 2
systemctl --user stop {unit}
test "$(show Result)" = success
test -z "$(ours)"
echo [] > {folder}/script/rules.json
systemctl --user start {unit}
await '[ "$(show ActiveState)" = inactive ]'
status | grep "2 accepted"
echo nonsense >> {shlex.quote(str(root))}/config.toml
systemctl --user start {unit} || true
sleep 1; test "$(show ActiveState) $(show ExecMainStatus) $(show NRestarts)" = "failed 2 0"
""",
    )


def test_a_confined_services_alerts_are_sent_by_its_helper_unit(run):
    folder, heard = run.root.parent, run.root.parent / "heard"
    on_event = shlex.join([shutil.which("sh"), "-c", 'cat /proc/self/cgroup - > "$0"', str(heard)])
    settings = run.script() | {"disk.min_free_mib": 1, "on_event": on_event}
    printed = routewarden("service", run.root, "--system", "--count=1", *sets(settings)).stdout
    (folder / "units").mkdir()
    for text in printed.split("# routewarden-")[1:]:
        name, _, body = text.partition("\n")
        # A user manager can neither change user nor set up these mounts.
        kept = [line for line in body.splitlines() if not line.startswith(("User=", "Protect", "ReadWrite"))]
        (folder / "units" / f"routewarden-{name}").write_text("\n".join(kept))
    under_systemd(
        folder, folder / "units", f"systemctl --user start {unit_name(run.root)}\nawait 'grep -q finished {heard}'"
    )
    assert "-alerts.service" in heard.read_text()
    assert sys.executable in printed
