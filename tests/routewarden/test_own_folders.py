"""Commands work only in folders that are empty or ours, and one that is refused changes nothing."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from support import inprocess, installs, synthetic
from support.runs import ROUTEWARDEN, listing, names, routewarden, until

from daemon.deployment import slurm
from daemon.processes.identity import PidFile
from routestore import ownership
from routestore.layout import Layout

CLASHES = [
    *("run/train.pid", "run/daemon.lock", "staging/task-1/thesis.txt", "staging/import/photos.txt", "state/plan.json"),
    *("state/status.json", "logs/failures/mine.log", "data/x.csv", "notes.txt", "state"),
]


def command(*arguments):
    return inprocess.main([str(argument) for argument in arguments])


def write(path, text='{"mine": "precious"}'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    synthetic.write_route(folder / "Town01_Rep0_a", 30, ours=False)
    return folder


@pytest.mark.parametrize("name", CLASHES)
def test_a_folder_with_a_users_file_is_refused_untouched(run, source, capsys, name):
    write(run.root / name)
    before = listing(run.root)
    for verb in ("run", "submit", "service"):
        assert command(verb, run.root, "--count", 1) == 2
        assert f"it holds {name}" in capsys.readouterr().err
    assert command("import", source, run.root, "--standin") == 2
    assert [command(verb, run.root) for verb in ("stop", "logs", "retry")] == [2, 2, 2]
    assert listing(run.root) == before


@pytest.mark.parametrize("text", ["seed = 42", "[server]\nport = 8080", "[train]\nlr = 1", ""])
def test_another_programs_config_does_not_make_a_folder_ours(run, text):
    write(run.root / "config.toml", text)
    write(run.root / "train.py")
    before = listing(run.root)
    assert command("run", run.root, "--count", 1) == 2
    assert listing(run.root) == before


@pytest.mark.parametrize(
    ("present", "arguments"),
    [
        ({"lost+found/#12": "", ".DS_Store": "x", "nohup.out": "x", "data/.gitkeep": ""}, []),
        ({".git/HEAD": "x", "__pycache__/mine.pyc": "x", "run.log": "x"}, []),
        ({"config.toml": "[traffic]\nvehicles = 2", "expert/helpers.py": "", "README.md": "mine"}, []),
        ({"settings/night.toml": "seed = 2"}, ["--config", "settings/night.toml"]),
        ({"run/daemon.lock": "", f"staging/{names(1)[0]}.1/rgb/0000.jpg": "x"}, []),
    ],
)
def test_what_users_put_there_beforehand_is_no_obstacle(run, monkeypatch, present, arguments):
    for name, text in present.items():
        write(run.root / name, text)
    monkeypatch.chdir(run.root)
    assert command("service", ".", "--set", "plan.frames=1", "--set", "plan.towns=Town90", *arguments) == 0
    assert ownership.is_dataset(run.root)
    assert all(text in (run.root / name).read_text() for name, text in present.items())


def test_a_dataset_without_a_marker_is_known_by_any_one_of_its_parts(collected, source):
    root, imported = collected.root, collected.root.with_name("imported")
    assert command("import", source, imported, "--standin", "--jobs", 1) == 0
    for folder in (root, imported):
        Layout(folder).marker.unlink()
        write(folder / "notes.txt")
    shutil.rmtree(imported / "state", ignore_errors=True)
    assert command("import", source, imported, "--standin", "--jobs", 1) == 0
    assert Layout(imported).marker.exists()
    for kept in (["data"], ["state"], ["config.toml", "run"]):
        part = root.with_name(kept[0])
        shutil.copytree(root, part, ignore=lambda at, found: set(found) - set(kept) if at == str(root) else ())  # noqa: B023
        assert ownership.is_dataset(part), kept


def test_a_refused_command_leaves_new_empty_and_old_folders_as_they_were(collected, monkeypatch):
    parent = collected.root.parent
    (parent / "empty").mkdir()
    Layout(collected.root).marker.unlink()
    installs.program(parent / "bin" / "sbatch", "import sys; sys.exit('no such partition')")
    monkeypatch.setenv("PATH", f"{parent / 'bin'}:{os.environ['PATH']}")
    before = listing(parent)
    for folder in (parent / "a/b/new", parent / "empty", collected.root):
        assert command("run", folder, "--routes", "absent.xml") == 2
        assert command("submit", folder, "--count", 3) == 2
        assert listing(parent) == before


def test_no_output_lands_on_a_datasets_own_files(collected, capsys):
    root, (route,) = collected.root, collected.published().values()
    (root.parent / "link").symlink_to(root / "state")
    before = listing(root)
    own = [root / "config.toml", root / "state/plan.json", route / "route.json", root.parent / "link/new", root]
    for out in own:
        for arguments in (["report", root], ["select", route], ["label", "auto", route], ["clean", route]):
            assert command(*arguments, "--out", out) == 2
            assert "dataset" in capsys.readouterr().err
    assert command("export", route, "--out", root / "staging/a.mcap") == 2
    assert listing(root) == before
    ownership.check_output(root / "report.html")


def test_the_target_of_a_dangling_link_is_not_made(run, source, capsys):
    target, link = run.root.with_name("unmounted"), run.root.with_name("link")
    link.symlink_to(target)
    run.root.mkdir()
    (run.root / "data").symlink_to(target)
    for folder in (link, link / "below", run.root):
        assert [command(verb, folder, "--count", 1) for verb in ("run", "submit", "service")] == [2, 2, 2]
        assert command("import", source, folder) == 2
    assert command("select", source, "--out", link) == 2
    assert capsys.readouterr().err.count("cannot be reached") == 13
    assert not target.exists()


def in_own_mounts(script, folder):
    if subprocess.run(["unshare", "-m", "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs a mount namespace")
    argv = ["unshare", "-m", "sh", "-c", script, "-", *ROUTEWARDEN]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(
    ("mount", "words"),
    [
        ("mount -t tmpfs none out/data", "another disk"),
        ("mount --bind -o ro out/data out/data", "read-only"),
        pytest.param("mount --bind out/rejected out/rejected", "another disk", marks=pytest.mark.slow),
    ],
)
def test_a_folder_that_routes_cannot_be_renamed_into_is_refused_at_the_start(collected, mount, words):
    result = in_own_mounts(f'{mount} && "$@" run out --count 3', collected.root.parent)
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert collected.status()["attempts"] == 2


@pytest.mark.parametrize("how", ["moved", pytest.param("deleted", marks=pytest.mark.slow)])
def test_a_daemon_writes_nothing_into_the_dataset_that_has_taken_its_path(run, how):
    old = run.start("--count", 2, settings=run.script(("", "hang")))
    run.driving()
    old.send_signal(signal.SIGSTOP)
    gone = run.root.rename(run.root.with_name("old"))
    shutil.copytree(gone, run.root)  # the same names as the old daemon would write and delete
    if how == "deleted":
        shutil.rmtree(gone)
    before = listing(run.root)
    old.send_signal(signal.SIGCONT)
    assert old.wait(60) == 75
    assert listing(run.root) == before
    assert not run.processes()


def test_stop_on_a_snapshot_leaves_the_original_running(collected):
    """A snapshot keeps inode numbers, and has a device number of its own."""
    pid_file = PidFile(collected.root / "run", "daemon")
    with subprocess.Popen(["sleep", "60"]) as original:
        pid_file.write(original.pid)
        record = pid_file.path.with_suffix(".json")
        identity = json.loads(record.read_text())
        record.write_text(json.dumps(identity | {"device": identity["device"] + 1}))
        assert command("stop", collected.root) == 0
        alive = original.poll() is None
        original.kill()
    assert alive


def test_a_copy_owns_no_slurm_job_and_a_second_submit_keeps_driven_routes(collected, monkeypatch):
    root, tools = collected.root, collected.root.parent / "bin"
    tools.mkdir()
    for name, script in (("sbatch", "echo 7"), ("scontrol", ""), ("squeue", "echo 7_0")):
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    third, fourth = (f"{name}.1" for name in names(4)[2:])
    write(root / "staging" / third / "route.json")
    write(root / "staging" / "task-5" / fourth / "route.json")
    assert command("submit", root, "--count", 4, "--set", "slurm.tasks=2") == 0
    staged = {str(path.parent.relative_to(root)) for path in root.glob("staging/**/route.json")}
    assert staged == {f"staging/task-0/{third}", f"staging/task-1/{fourth}"}
    copy = shutil.copytree(root, root.with_name("copy"))
    assert (slurm.active(Layout(root)).job, slurm.active(Layout(copy))) == (7, None)
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "6")
    assert routewarden("run", root, "--task", "0/2").returncode == 2


@pytest.mark.slow
def test_a_route_that_an_array_task_had_driven_is_scored_and_not_driven_again(collected):
    root, ((name, folder),) = collected.root, collected.published().items()
    (root / "staging" / "task-3").mkdir()
    folder.rename(root / "staging" / "task-3" / f"{name}.1")
    journal = root / "state" / "journal.jsonl"
    journal.write_text("".join(line for line in journal.read_text().splitlines(True) if '"accepted"' not in line))
    assert collected.run()["attempts"] == 2
    assert until(collected.published).keys() == {name}
