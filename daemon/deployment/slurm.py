"""A run as a Slurm job array. Slurm schedules; each task is an ordinary daemon with a fixed chunk of the plan."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from daemon.monitoring import snapshot
from daemon.policy import staging
from daemon.processes.identity import PidFile
from daemon.settings import SlurmSettings
from routestore import files
from routestore.errors import HostNotReadyError, InputError
from routestore.layout import TASK_PREFIX, Layout
from routestore.plan import Planned

FORMAT = 1
WARNING_S = 120  # before the time limit, at which a task stops and requeues itself
HOST_REQUEUES = 20

# Bash runs a trap only between commands, so the daemon runs in the background and the script waits for it.
_SCRIPT = """\
#!/bin/bash
{command} "$SLURM_ARRAY_TASK_ID/{tasks}" &
daemon=$!
trap 'kill -TERM $daemon' TERM
trap 'out_of_time=1; kill -TERM $daemon' USR1
wait $daemon; status=$?
while kill -0 $daemon 2>/dev/null; do wait $daemon; status=$?; done
case $status in 0 | 2 | 3) again=$out_of_time ;; *) again=$((${{SLURM_RESTART_COUNT:-0}} < {requeues})) ;; esac
if [ "$again" = 1 ]; then scontrol requeue "${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"; fi
exit $status
"""


class JobArray(msgspec.Struct):
    job: int
    tasks: Annotated[int, msgspec.Meta(ge=1)]
    format: int = FORMAT
    root: str = ""  # the path that the tasks run in, so that a copy of the dataset owns no job


def chunk(routes: list[Planned], task: int, tasks: int) -> list[Planned]:
    return routes[task::tasks]


def _path(layout: Layout) -> Path:
    return layout.root / "state" / "array.json"


def load(layout: Layout) -> JobArray | None:
    return files.read_versioned(_path(layout), JobArray, FORMAT)


def script_path(layout: Layout) -> Path:
    return layout.root / "state" / "job.sh"


def _slurm(*argv: str) -> str:
    try:
        answer = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise InputError(f"{argv[0]} is not installed here. Use a login node of the cluster.") from None
    if answer.returncode and "Invalid job id" not in answer.stderr:  # Slurm forgets a job soon after its end
        kind = HostNotReadyError if "Unable to contact" in answer.stderr else InputError
        raise kind(f"{argv[0]} failed: {' '.join(answer.stderr.split())}")
    return answer.stdout.strip()


def _belongs_to_another(layout: Layout, array: JobArray) -> bool:
    """Whether this is a copy or a snapshot of a dataset that still has the job."""
    original = Layout(Path(array.root))
    if not array.root or original.root == layout.root or load(original) != array:
        return False
    return not original.root.samefile(layout.root)


def active(layout: Layout) -> JobArray | None:
    """The dataset's array, while any task of it is queued or running."""
    array = load(layout)
    if array is None or not shutil.which("squeue") or _belongs_to_another(layout, array):
        return None
    snapshots = (snapshot.read(Layout(layout.root, task)) for task in range(array.tasks))
    if all(last and last.state == "finished" for last in snapshots):
        return None
    return array if _slurm("squeue", "--noheader", "--format=%i", f"--jobs={array.job}") else None


def refuse_if_active(layout: Layout) -> None:
    if array := active(layout):
        raise InputError(f"{layout.root} is in use by Slurm job {array.job}. Wait, or end it with `routewarden stop`.")


def refuse_stray_task(layout: Layout) -> None:
    """A requeued task may find that its dataset has been deleted, or replaced by another."""
    job, array = os.environ.get("SLURM_ARRAY_JOB_ID"), load(layout)
    if job and (str(array.job) != job if array else not layout.run.is_dir()):
        raise InputError(f"{layout.root} is no longer the dataset of Slurm job {job}. Submit it again.")


def hand_over(layout: Layout, tasks: Mapping[str, int]) -> None:
    """Moves what earlier daemons left in staging/ to the daemon that has each route next, which scores or deletes it.

    `tasks` gives the task by a route's name. Other routes go to the lone daemon.
    """
    for writer in {*layout.writers(), *_staging_tasks(layout)}:
        for folder in staging.leftovers(writer):
            next_owner = Layout(layout.root, tasks.get(folder.name.rpartition(".")[0]))
            if next_owner != writer and not folder.name.startswith(TASK_PREFIX):
                next_owner.staging.mkdir(exist_ok=True)
                with suppress(OSError):  # that daemon has that attempt already
                    folder.rename(next_owner.staging / folder.name)


def _staging_tasks(layout: Layout) -> list[Layout]:
    numbers = (path.name.removeprefix(TASK_PREFIX) for path in layout.staging.glob(f"{TASK_PREFIX}*"))
    return [Layout(layout.root, int(number)) for number in numbers if number.isdecimal()]


def retire(layout: Layout) -> None:
    """Forgets the last array, whose tasks are all gone. Their journals and logs stay."""
    for task in layout.writers()[1:]:
        task.status.unlink(missing_ok=True)
        (task.state / "routewarden.prom").unlink(missing_ok=True)
        PidFile(task.run, "daemon").remove()
    files.copy_of(_path(layout)).unlink(missing_ok=True)
    _path(layout).unlink(missing_ok=True)


def submit(layout: Layout, settings: SlurmSettings, gpus: int, first: list[snapshot.Snapshot]) -> JobArray:
    """Queues a held task for each of `first`, its status until it starts. The caller holds the lock, then releases."""
    script = script_path(layout)
    command = shlex.join([sys.executable, "-m", "routewarden", "run", str(layout.root), "--task"])
    files.replace(script, _SCRIPT.format(command=command, tasks=len(first), requeues=HOST_REQUEUES).encode())
    layout.logs.mkdir(exist_ok=True)
    output = f"{str(layout.logs).replace('%', '%%')}/slurm-%A_%a.out"
    options = ["--job-name=routewarden", "--nodes=1", "--ntasks=1", f"--output={output}", "--open-mode=append"]
    if gpus:
        options.append(f"--gres=gpu:{gpus}")
    options += [*settings.options, "--requeue", f"--signal=B:USR1@{WARNING_S}", "--chdir=/", "--hold", "--parsable"]
    job = _slurm("sbatch", *options, f"--array=0-{len(first) - 1}", str(script))
    if not job.partition(";")[0].isdecimal():
        raise InputError(f"sbatch answered {job[:200]!r}, which is no job number. Check slurm.options.")
    retire(layout)
    layout.status.unlink(missing_ok=True)
    array = JobArray(int(job.partition(";")[0]), len(first), root=str(layout.root))
    files.replace_with_copy(_path(layout), msgspec.json.encode(array))
    for task, own in enumerate(first):
        Layout(layout.root, task).run.mkdir(exist_ok=True)
        snapshot.write(Layout(layout.root, task), own)
    return array


def release(array: JobArray) -> None:
    _slurm("scontrol", "release", str(array.job))


def cancel(array: JobArray) -> None:
    _slurm("scancel", str(array.job))
