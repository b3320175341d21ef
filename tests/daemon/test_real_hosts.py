"""Habits of real images, drivers and clusters, which the imitations in support/installs.py share."""

import json
import shutil

import pytest
from support import installs
from support.runs import SMALL, routewarden, sets

from daemon.processes.gpus import Gpu, on_no_card

QUICK = {"watchdog.backoff_max_s": 0}
IMAGE = {"server.image": "carla:test", **QUICK}


def test_a_plain_image_gets_vulkans_driver_file_from_the_nvidia_runtime(run, tools):
    installs.docker(tools, installs.release(run.root.parent / "image"))
    assert run.run("--count", 1, settings=run.script() | IMAGE)["routes"]["accepted"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("has_driver_file", "code"), [(True, 0), (False, 2)])
def test_without_that_runtime_an_old_image_still_works_and_the_remedy_is_named(run, tools, has_driver_file, code):
    installs.docker(tools, installs.release(run.root.parent / "image"), ("runc",), has_driver_file)
    run.run("--count", 1, settings=run.script() | IMAGE, code=code)
    assert "nvidia-ctk runtime configure" in run.output


def test_a_container_in_a_slurm_job_gets_the_jobs_own_card(run, tools):
    install = installs.release(run.root.parent / "image")
    installs.docker(tools, install)
    installs.nvidia_smi(tools, install, card_of_adapter=[3])
    run.env["SLURM_JOB_GPUS"] = "3"
    run.run("--count", 1, settings=run.script() | IMAGE)
    assert (install / "launches").read_text().split()[-1] == "card=3"


def test_in_a_slurm_job_no_container_starts_on_a_guessed_card(run, tools):
    install = installs.release(run.root.parent / "image")
    installs.docker(tools, install)
    installs.program(tools / "nvidia-smi", "#!/bin/sh\n[ -e $0.asked ] && exit 9\ntouch $0.asked\nexec $0.real\n")
    installs.nvidia_smi(tools / "real", install, card_of_adapter=[0, 1])
    (tools / "nvidia-smi.real").symlink_to(tools / "real/nvidia-smi")
    run.env["SLURM_JOB_GPUS"] = "1"
    run.run("--count", 1, settings=run.script() | IMAGE, code=75)
    assert not (install / "launches").exists()


def test_a_container_on_the_wrong_card_is_seen(run, tools):
    install = installs.release(run.root.parent / "image")
    installs.docker(tools, install, card=1)
    installs.nvidia_smi(tools, install, card_of_adapter=[0, 1])
    run.run("--count", 1, settings=run.script() | IMAGE, code=2)
    assert "but runs on GPU 1" in run.output


@pytest.mark.slow
def test_a_containers_memory_counts_towards_recycling(run, tools):
    install = installs.release(run.root.parent / "image")
    binary = install / "CarlaUE4/Binaries/Linux/CarlaUE4-Linux-Shipping"
    hog = "dd if=/dev/zero bs=400M count=1 | sleep 600 &\nadapter=0"
    binary.write_text(binary.read_text().replace("adapter=0", hog, 1))
    installs.docker(tools, install)
    settings = run.script() | IMAGE | {"recycle.memory_mib": 400}
    assert run.run("--count", 2, settings=settings)["restarts_by_cause"]["recycled"]


@pytest.mark.parametrize("folder", ["home/carla", "workspace"])
def test_an_apptainer_image_is_started_wherever_its_launcher_lies(run, tools, folder):
    install = installs.release(run.root.parent / "image" / folder)
    installs.apptainer(tools, run.root.parent / "image")
    installs.nvidia_smi(tools, install, card_of_adapter=[0, 1])
    image = installs.program(run.root.parent / "carla 0.9.sif", "")
    settings = run.script() | {"server.image": str(image), "gpus": [1], **QUICK}
    assert run.run("--count", 1, settings=settings)["routes"]["accepted"] == 1
    assert "-graphicsadapter=1" in (install / "launches").read_text()


def test_an_apptainer_command_that_counts_on_the_images_folder_is_told_so(run, tools):
    installs.apptainer(tools, run.root.parent / "image")
    line = "apptainer exec --nv carla.sif ./CarlaUE4.sh -RenderOffScreen -carla-rpc-port={port}"
    run.run("--count", 1, settings={"server.command": line, **QUICK}, code=2)
    assert "/home/carla/CarlaUE4.sh" in run.output


def test_an_unusable_adapter_is_explained_with_the_launch_line(run):
    install = installs.release(run.root.parent / "carla", usable_adapters=[1])
    run.run("--count", 1, settings={"server.carla_root": str(install), **QUICK}, code=2)
    assert all(words in run.output.splitlines()[-1] for words in ("server.adapters", "-graphicsadapter=0"))
    assert set(run.status()["restarts_by_cause"]) == {"render_timeout"}


@pytest.mark.slow
def test_a_server_that_renders_on_no_nvidia_card_is_not_driven(run, tools):
    install = installs.release(run.root.parent / "carla")
    installs.nvidia_smi(tools, install, card_of_adapter=[None, 0])
    settings = run.script() | installs.real_looking(tools) | {"server.carla_root": str(install)}
    assert run.run("--count", 1, settings=settings, code=2)["attempts"] == 0
    assert all(words in run.output for words in ("on no NVIDIA card", "server.adapters"))
    assert run.run("--count", 1, settings={"server.check_gpu": False})["routes"]["accepted"] == 1
    settings = {"server.check_gpu": True, "gpus": [0], "server.adapters": [1]}
    assert run.run("--count", 2, settings=settings)["routes"]["accepted"] == 2


@pytest.mark.parametrize(("sees_host_pids", "verdict"), [(True, True), (False, False)])
def test_a_busy_card_that_lists_no_server_proves_nothing_from_inside_a_container(sees_host_pids, verdict):
    busy = Gpu("GPU-0", "Card", 9000, 15_000, frozenset({7}))
    assert on_no_card([busy], {8}, sees_host_pids) == verdict
    assert not on_no_card([busy], {7, 8}, sees_host_pids)
    assert not on_no_card([], {8}, sees_host_pids)


@pytest.mark.parametrize(
    ("libraries", "result"),
    [(["libvulkan_lvp.so", "libvulkan_intel.so"], "setup"), (["libvulkan_lvp.so", "libGLX_nvidia.so.0"], "ok")],
)
def test_a_host_whose_vulkan_has_only_mesa_is_refused(run, tools, libraries, result):
    install = installs.release(run.root.parent / "carla")
    shutil.copy("/bin/true", install / "CarlaUE4/Binaries/Linux/CarlaUE4-Linux-Shipping")
    installs.nvidia_smi(tools, install, card_of_adapter=[0])
    files = [tools / f"{number}.json" for number in range(len(libraries))]
    for file, library in zip(files, libraries, strict=True):
        file.write_text(json.dumps({"ICD": {"library_path": library}}))
    run.env["VK_DRIVER_FILES"] = ":".join(map(str, files))
    options = [
        *sets({"server.carla_root": str(install), **QUICK}),
        '--set=server.env={LD_LIBRARY_PATH = "/usr/lib"}',
    ]
    checks = json.loads(routewarden("doctor", "--json", *options, env=run.env).stdout)["checks"]
    assert [check["result"] for check in checks if check["name"] == "Vulkan"] == [result]


@pytest.mark.slow
def test_low_quality_off_screen_is_warned_of_and_named_when_every_route_crashes(run):
    install = installs.release(run.root.parent / "carla")
    settings = SMALL | QUICK | {"server.carla_root": str(install), "server.args": ["-quality-level=Low"]}
    assert run.run("--count", 4, settings=settings, code=2)["routes"]["pending"] == 4
    assert "-quality-level=Low" in run.events("started")[0]["message"]
    assert all(words in run.output.splitlines()[-1] for words in ("Remove -quality-level=Low", "-carla-rpc-port="))
    for log in (run.root / "logs/server-0.log", *(run.root / "logs/failures").iterdir()):
        assert "-graphicsadapter=0 -quality-level=Low" in log.read_text()
