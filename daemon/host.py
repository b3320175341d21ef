"""What a host needs before a server can start. `doctor` shows these checks; `run` stops on the first to fail."""

import ctypes
import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from daemon import gpus
from daemon.faults import ROOT_REMEDY
from daemon.launchers import Launcher, install_script
from daemon.ports import Ports
from daemon.settings import DaemonSettings
from routestore import command
from routestore.errors import HostNotReadyError, InputError

_ICD_FOLDERS = ("/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d", "/usr/local/share/vulkan/icd.d")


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
    shares = (Path(share, "vulkan/icd.d") for share in env.get("XDG_DATA_DIRS", "").split(":") if share)
    folders = [*map(Path, _ICD_FOLDERS), Path(os.path.expanduser("~/.local/share/vulkan/icd.d")), *shares]
    drivers = [path.name for folder in folders for path in folder.glob("*.json")]
    if named := env.get("VK_DRIVER_FILES") or env.get("VK_ICD_FILENAMES"):
        return Check("Vulkan", f"driver {named}")
    if drivers:
        return Check("Vulkan", f"drivers {', '.join(sorted(set(drivers)))}")
    remedy = "Install the NVIDIA driver's graphics libraries; in a container, set NVIDIA_DRIVER_CAPABILITIES=all."
    return Check("Vulkan", f"Vulkan has no driver (no ICD file). {remedy}", "setup")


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
    asked = subprocess.run(["docker", "image", "inspect", "--", image], capture_output=True, text=True, check=False)
    complaint = asked.stderr.strip().rpartition("\n")[2]
    if not asked.returncode:
        return Check("Docker", f"image {image}")
    if "no such image" in complaint.lower():
        return Check("Docker", f"The image {image} is not here. Fetch it: docker pull {image}", "setup")
    if "permission denied" in complaint.lower():
        return Check("Docker", f"{complaint} Add your account to the docker group.", "setup")
    return Check("Docker", f"Docker does not answer: {complaint}", "host")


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
        yield _gpus(settings, True)
    elif launcher.kind == "command":
        yield program("server.command", server.command, settings.workdir)
        yield _gpus(settings, False)
    if settings.on_event:
        yield program("on_event", settings.on_event, settings.workdir)
    try:
        ports = Ports(server.port)
    except HostNotReadyError as error:
        yield Check("ports", str(error), "host")
    else:
        ports.release()
        yield Check("ports", f"free from {ports.rpc}")
