"""What a host needs before a server can start. `doctor` shows these checks; `run` stops on the first to fail."""

import ctypes
import os
import pwd
import resource
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from daemon.policy.faults import ROOT_REMEDY
from daemon.processes import docker, gpus, vulkan
from daemon.processes.launchers import IMAGE_FOLDERS, LOW_QUALITY_WARNING, SCRIPTS, Launcher, install_script
from daemon.processes.ports import Ports
from daemon.settings import DaemonSettings
from routestore.errors import HostNotReadyError, InputError
from routestore.processes import command

DESCRIPTORS, DESCRIPTORS_PER_SLOT = 32, 12


class Check(NamedTuple):
    """`setup` needs a person. `host` may pass by itself. A `warning` stops nothing."""

    name: str
    message: str
    result: Literal["ok", "warning", "setup", "host"] = "ok"

    def enforce(self) -> None:
        if self.result in ("setup", "host"):
            raise (InputError if self.result == "setup" else HostNotReadyError)(self.message)


def _has_engine(root: Path) -> bool:
    """Whether the launcher starts a compiled engine. Root, Vulkan and a GPU matter to that, not to a script."""
    for binary in root.glob("Carla*/Binaries/Linux/Carla*-Linux-*"):
        with binary.open("rb") as file:
            if file.read(4) == b"\x7fELF":
                return True
    return False


def _account(settings: DaemonSettings) -> Check:
    if os.geteuid():
        return Check("root", "not running as root")
    account = pwd.getpwnam(settings.server.user) if settings.server.user else None
    if account is None or account.pw_uid == 0 or not os.path.isdir(account.pw_dir):
        return Check("root", ROOT_REMEDY, "setup")
    return Check("root", f"the server runs as {account.pw_name}")


def _vulkan(settings: DaemonSettings) -> Check:
    env = os.environ | settings.server.env
    try:
        if "LD_LIBRARY_PATH" not in settings.server.env:
            ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return Check("Vulkan", "The Vulkan loader is missing. Install it: apt install libvulkan1.", "setup")
    drivers = vulkan.driver_files(env)
    names = ", ".join(sorted({path.name for path in drivers}))
    remedy = "Install the NVIDIA driver's graphics libraries; in a container, set NVIDIA_DRIVER_CAPABILITIES=all."
    if not drivers:
        return Check("Vulkan", f"Vulkan has no driver (no ICD file). {remedy}", "setup")
    wants_nvidia = settings.server.check_gpu and shutil.which("nvidia-smi")
    if (wants_nvidia and not any(map(vulkan.is_nvidia, drivers))) or all(map(vulkan.is_software, drivers)):
        text = f"Vulkan has no NVIDIA driver, only {names}, so CARLA would render on the CPU or on another card."
        return Check("Vulkan", f"{text} {remedy}", "setup")
    return Check("Vulkan", f"drivers {names}")


def _gpus(settings: DaemonSettings, needed: bool) -> Check:
    if not shutil.which("nvidia-smi"):
        text = "nvidia-smi is not installed, so GPU placement and memory go unchecked."
        return Check("GPUs", text, "warning" if needed else "ok")
    cards, wanted = gpus.query(), gpus.usable(settings.gpus) or (0,)
    if not cards:
        return Check(
            "GPUs", "nvidia-smi finds no GPU. Check that the driver is loaded.", "host" if needed else "warning"
        )
    if max(wanted) >= len(cards):
        return Check("GPUs", f"gpus lists {max(wanted)}, but nvidia-smi shows only 0 to {len(cards) - 1}.", "setup")
    return Check("GPUs", "; ".join(f"{n}: {cards[n].name}, {cards[n].free_mib} MiB free" for n in wanted))


def _docker(image: str) -> Check:
    if not shutil.which("docker"):
        return Check("Docker", "server.image needs Docker. Install it, with the NVIDIA Container Toolkit.", "setup")
    try:
        argv = ["docker", "image", "inspect", "--", image]
        asked = subprocess.run(argv, capture_output=True, text=True, check=False, timeout=docker.TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return Check("Docker", f"Docker does not answer within {docker.TIMEOUT_S:.0f} s.", "host")
    complaint = asked.stderr.strip().rpartition("\n")[2]
    if not asked.returncode:
        return Check("Docker", f"image {image}")
    if "no such image" in complaint.lower():
        return Check("Docker", f"The image {image} is not here. Fetch it: docker pull {image}", "setup")
    if "permission denied" in complaint.lower():
        return Check("Docker", f"{complaint} Add your account to the docker group.", "setup")
    return Check("Docker", f"Docker does not answer: {complaint}", "host")


def _apptainer(image: str) -> Check:
    if not shutil.which("apptainer"):
        return Check("Apptainer", "A .sif file in server.image needs `apptainer` on the PATH. Install it.", "setup")
    if not os.path.isfile(image):
        remedy = f"Build it: apptainer pull {image} docker://carlasim/carla:0.9.15"
        return Check("Apptainer", f"server.image: there is no file {image}. {remedy}", "setup")
    return Check("Apptainer", f"image {image}")


def _launcher_outside_image(settings: DaemonSettings) -> str | None:
    """The relative launcher of an Apptainer command, if it would be looked for on the host and is not there."""
    words = command.split("server.command", settings.server.command)
    if Path(words[0]).name not in ("apptainer", "singularity") or any(w.startswith(("--pwd", "--cwd")) for w in words):
        return None
    relative = (word for word in words if word.removeprefix("./") in SCRIPTS)
    return next((word for word in relative if not Path(settings.workdir, word).exists()), None)


def program(setting: str, line: str, workdir: str) -> Check:
    name = command.split(setting, line)[0]
    if found := shutil.which(os.path.join(workdir, name) if "/" in name else name):
        return Check(setting, found)
    return Check(setting, f"{setting}: {name} is no program that can be run. Check its path and mode.", "setup")


def checks(settings: DaemonSettings, launcher: Launcher) -> Iterator[Check]:
    server = settings.server
    if launcher.kind == "install":
        yield Check("server", str(install_script(Path(server.carla_root))))
        engine = _has_engine(Path(server.carla_root))
        if engine:
            yield _account(settings)
            yield _vulkan(settings)
        yield _gpus(settings, engine)
    elif launcher.kind == "docker":
        yield _docker(server.image)
        if launcher.lacks_nvidia_runtime:
            text = "Docker has no `nvidia` runtime, without which images from 0.9.16 on find no Vulkan driver and exit."
            yield Check("Docker", f"{text} {docker.RUNTIME_REMEDY}", "warning")
        yield _gpus(settings, True)
    elif launcher.kind == "apptainer":
        yield _apptainer(server.image)
        yield _gpus(settings, True)
    elif launcher.kind == "command":
        yield program("server.command", server.command, settings.workdir)
        if script := _launcher_outside_image(settings):
            paths = " or ".join(f"{folder}/{Path(script).name}" for folder in IMAGE_FOLDERS)
            text = f"Apptainer starts in the host's folder, which has no {script}. Write {paths}, whichever the image"
            yield Check("server.command", f"{text} has, or name the .sif file in server.image instead.", "setup")
        yield _gpus(settings, False)
    needed = DESCRIPTORS + DESCRIPTORS_PER_SLOT * (settings.slots or len(settings.gpus) or 1)
    if 0 <= (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < needed:
        yield Check("files", f"Only {allowed} files may be open, and {needed} are needed. Raise `ulimit -n`.", "setup")
    if launcher.low_quality_off_screen:
        yield Check("server", LOW_QUALITY_WARNING, "warning")
    if settings.on_event:
        yield program("on_event", settings.on_event, settings.workdir)
    try:
        ports = Ports(server.port)
    except HostNotReadyError as error:
        yield Check("ports", str(error), "host")
    else:
        ports.release()
        yield Check("ports", f"free from {ports.rpc}")
