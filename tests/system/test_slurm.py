"""An array on a real single-node Slurm, which lives in namespaces of its own."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import ROUTEWARDEN, SHORT, names, routewarden, sets

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="Slurm is not installed"),
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for namespaces"),
]

CONF = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.sock,cred_expire=5
StateSaveLocation={folder}/slurm
SlurmdSpoolDir={folder}/slurm
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def under_slurm(folder, steps):
    (folder / "slurm").mkdir()
    (folder / "slurm.conf").write_text(CONF.format(folder=folder))
    (folder / "inside.sh").write_text(f"""set -ex
mount -t tmpfs tmpfs /run
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # name look-ups need a second address
hostname localhost
export SLURM_CONF={folder}/slurm.conf
. {Path(__file__).with_name("await.sh")}
mungekey --create --keyfile=/run/munge.key
munged --foreground --force --key-file=/run/munge.key --socket=/run/munge.sock --seed-file=/run/munge.seed \\
    --pid-file=/run/munge.pid &
await 'test -S /run/munge.sock'
slurmctld -D &
slurmd -D -N localhost &
await '[ "$(sinfo -ho %t)" = idle ]'
{steps}
""")
    argv = ["unshare", "-nmupf", "--mount-proc", "--kill-child", "bash", folder / "inside.sh"]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, timeout=600)
    outputs = "".join(path.read_text() for path in folder.glob("*/logs/slurm-*"))
    assert done.returncode == 0, done.stdout[-4000:] + outputs[-4000:]


def test_an_array_is_stopped_resubmitted_requeued_and_publishes_each_route_once(run):
    run.root = run.root.parent / "out 5%a $(id)"
    settings = SHORT | {"slurm.tasks": 2, "disk.min_free_mib": 1, "standin.ticks_per_s": 40}
    under_slurm(
        run.root.parent,
        f"""
rw() {{ {shlex.join(ROUTEWARDEN)} "$1" {shlex.quote(str(run.root))} "${{@:2}}"; }}
rw submit --count=6 {shlex.join(sets(settings))}
await 'rw status | grep -q driving'
rw submit && exit 1
rw run && exit 1
rw stop | grep Cancelled
test -z "$(squeue -h)$(grep -las ROUTEWARDEN_OWNER /proc/[0-9]*/environ)"
rw status | grep "2 stopped"
job=$(rw submit | cut -d' ' -f4)
await '[ $(rw status | grep -c driving) = 2 ]'
scontrol requeue ${{job}}_0
scancel --batch --signal=USR1 ${{job}}_1
await '[ $(rw logs | grep -c Stopped) -ge 3 ]'
await '[ -z "$(squeue -h)" ]'
""",
    )
    status = json.loads(routewarden("status", run.root, "--json").stdout)
    assert (status["state"], status["tasks"]) == ("finished", {"0": "finished", "1": "finished"})
    assert sorted(run.published()) == sorted(names(6, length_m=70.0))
    events = [json.loads(line) for line in routewarden("logs", run.root, "--json").stdout.splitlines()]
    assert sorted(event["route"] for event in events if event.get("outcome") == "accepted") == sorted(run.published())
    assert [event["task"] for event in events if event["event"] == "started"].count(0) == 3
    assert routewarden("audit", run.root).returncode == 0
    if (checker := Path(__file__).parents[3] / "shared/check-dataset").exists():
        assert subprocess.run([sys.executable, checker, run.root], check=False).returncode == 0
    assert run.run()["attempts"] == status["attempts"]


def test_an_array_evaluates_each_drive_once_and_leaves_the_whole_result(run):
    settings = SHORT | {"slurm.tasks": 2, "disk.min_free_mib": 1, "traffic.vehicles": 0}
    submit = [*ROUTEWARDEN, "submit", str(run.root), "--agent=expert", "--count=1", "--repetitions=2", *sets(settings)]
    under_slurm(run.root.parent, f"{shlex.join(submit)}\nawait '[ -z \"$(squeue -h)\" ]'")
    result = json.loads((run.root / "evaluation/result.json").read_text())
    assert (result["planned"], result["scored"], result["success_rate"]) == (2, 2, 1)
    assert (run.status()["attempts"], run.published()) == (2, {})
