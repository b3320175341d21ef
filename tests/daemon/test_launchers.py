"""Real installs, Docker and GPUs, as far as stand-ins for them can show."""

import json
import os
import shutil

import psutil
import pytest
from support import installs
from support.runs import SMALL, routewarden, sets, standin_command, until

from daemon.processes import gpus, launchers


def engines(install):
    pids = [int(line.split()[0]) for line in (install / "launches").read_text().splitlines()]
    return [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]


def test_carla_root_is_launched_with_a_deliberate_environment_and_slots_map_to_gpus(run, tools):
    install = installs.release(run.root.parent / "CARLA 0.9")
    installs.nvidia_smi(tools, install, card_of_adapter=[1, 0])
    run.env |= {"CARLA_ROOT": str(install), "DISPLAY": ":0", "CLOUD_TOKEN": "secret", "VK_LOADER_DEBUG": "all"}
    run.run("--count", 2, settings=run.script(("", "hang")) | {"gpus": [0, 1]}, code=2)
    assert "server.adapters" in run.output
    (install / "launches").unlink()
    run.start("--count", 2, settings=run.script(("", "hang")) | {"gpus": [0, 1], "server.adapters": [1, 0]})
    lines = [run.driving(slot) for slot in (0, 1)]
    launches = (install / "launches").read_text()
    for line in lines:
        assert (
            f"-RenderOffScreen -nosound -carla-rpc-port={line['port']} -graphicsadapter={1 - line['gpu']}" in launches
        )
    environment = (install / "environment").read_text()
    assert ("VK_LOADER_DEBUG" in environment, "CLOUD_TOKEN" in environment, "DISPLAY" in environment) == (1, 0, 0)
    assert "stand-in" in run.status()["server"]
    run.daemons[-1].terminate()
    run.finish()
    assert not engines(install)


def test_a_ue5_release_is_recognised_and_collected_on(run):
    install = installs.release(run.root.parent / "ue5", "--set=profile=ue5", engine="CarlaUnreal")
    assert run.run("--count", 1, settings=SMALL | {"server.carla_root": str(install)})["routes"]["accepted"] == 1
    (route,) = run.published().values()
    record = json.loads((route / "route.json").read_text())
    asked, applied = record["route"]["weather"][0]["values"], record["drive"]["weather"] or {}
    assert applied.get("sun_altitude_angle") != asked["sun_altitude_angle"]


def test_a_full_gpu_is_waited_for_and_never_launched_on(run, tools):
    install = installs.release(run.root.parent / "carla")
    installs.nvidia_smi(tools, install, card_of_adapter=[0], free_mib=900)
    run.run("--count", 1, settings={"server.carla_root": str(install), "watchdog.backoff_max_s": 0}, code=75)
    assert "900 MiB free" in run.output
    assert not (install / "launches").exists()


@pytest.mark.slow
def test_one_failing_gpu_is_named_and_its_routes_go_to_the_other(run):
    failing = standin_command("gpu-lost").replace("'{port}'", "$1")
    script = f"[ $2 = 1 ] && exec {failing}\nexec {standin_command().replace('{port}', '$1')}".replace("'$1'", "$1")
    server = installs.program(run.root.parent / "server", f"#!/bin/sh\n{script}")
    settings = {"server.command": f"{server} {{port}} {{gpu}}", "gpus": [0, 1], "watchdog.backoff_max_s": 0.1}
    run.start("--count", 3, settings=run.script((r"\.1@", "hang")) | settings | {"watchdog.attempts": 1})
    assert until(lambda: run.events("slot_fault"))[0]["slot"] == 1
    run.daemons[-1].terminate()
    run.finish()
    run.script()
    assert run.run()["routes"]["accepted"] == 3


def test_a_container_is_confined_to_localhost_and_stopped_by_id_even_by_a_successor(run, tools):
    install = installs.release(run.root.parent / "image")
    installs.docker(tools, install)
    run.run("--count", 1, settings={"server.image": "carla:absent"}, code=2)
    assert "docker pull carla:absent" in run.output
    daemon = run.start("--count", 1, settings=run.script((r"\.1@", "hang")) | {"server.image": "carla:test"})
    port = run.driving()["port"]
    daemon.kill()
    daemon.wait()
    assert run.run()["routes"]["accepted"] == 1
    calls = [json.loads(line) for line in (tools / "calls").read_text().splitlines()]
    starts = [call for call in calls if call[0] == "run"]
    assert f"--publish=127.0.0.1:{port}-{port + 2}:{port}-{port + 2}" in starts[0]
    assert [call[0] for call in calls if call[0] in ("run", "rm")] == ["run", "rm", "run", "rm"]
    assert not engines(install)


@pytest.mark.parametrize(("reported", "line"), [("0.9.14", "--no-index"), ("0.10.0", "PythonAPI/carla/dist")])
def test_a_version_mismatch_prints_the_install_line(run, reported, line):
    run.run("--count", 1, settings={"standin.reported_version": reported}, code=2)
    assert f"carla=={reported}" in run.output
    assert line in run.output


def test_source_builds_are_no_mismatch():
    from collector.world.server_probe import mismatched

    assert not mismatched("0.9.15", "0.9.15-dirty")
    assert not mismatched("0.9.15", "4f7b1c2d")
    assert mismatched("0.9.16", "0.9.15-12-g4f7b")


def test_a_slurm_allocation_overrides_the_listed_gpus(run, tools, monkeypatch):
    installs.nvidia_smi(tools, run.root, card_of_adapter=[0, 1, 2, 3])
    monkeypatch.setenv("PATH", run.env["PATH"])
    monkeypatch.setenv("SLURM_JOB_GPUS", "2,3")
    assert gpus.usable([0]) == (2, 3)
    installs.nvidia_smi(tools, run.root, card_of_adapter=[0, 1])
    assert gpus.usable([0]) == (0, 1)


@pytest.mark.slow
def test_doctor_questions_the_server_and_changes_nothing(run):
    install = installs.release(run.root.parent / "carla")
    options = sets({"server.carla_root": str(install), "disk.min_free_mib": 1})
    healthy = routewarden("doctor", run.root, "--count", 2, *options)
    assert healthy.returncode == 0, healthy.stdout
    assert all(word in healthy.stdout for word in ("client 0.9", "Town90", "stand-in", "inodes", "ports"))
    lacking = routewarden("doctor", run.root, "--count", 2, *options, "--set=plan.towns=Town12", "--json")
    last = json.loads(lacking.stdout)["checks"][-1]
    assert (lacking.returncode, last["result"], "no Town12" in last["message"]) == (2, "setup", True)
    assert not run.root.exists()
    assert not engines(install)


def test_the_maps_of_an_install_are_found_wherever_the_server_finds_them(tmp_path):
    files = {
        "Town01": "Carla/Maps/OpenDrive/Town01.xodr",
        "Town12": "Carla/Maps/Town12/OpenDrive/Town12.xodr",
        "Campus": "MyPackage/Maps/Campus/OpenDrive/export.xodr",
    }
    files = {town: installs.program(tmp_path / "CarlaUE4/Content" / name, "") for town, name in files.items()}
    (files["Campus"].parents[1] / "Campus.umap").touch()
    assert launchers.install_towns(tmp_path) == files


def test_a_real_engine_is_held_to_its_needs_before_any_launch(run):
    install = installs.release(run.root.parent / "carla")
    shutil.copy("/bin/true", install / "CarlaUE4/Binaries/Linux/CarlaUE4-Linux-Shipping")
    report = routewarden("doctor", *sets({"server.carla_root": str(install)})).stdout
    assert "Vulkan" in report
    assert ("refuses to run as root" in report) == (os.geteuid() == 0)
    if os.geteuid() == 0:
        assert run.run("--count", 1, settings={"server.carla_root": str(install)}, code=2)["attempts"] == 0
        assert "server.user" in run.output
