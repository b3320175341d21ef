"""How each kind of server, and our own children, are started."""

import os
import pwd
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from daemon.processes import docker, gpus, vulkan
from daemon.processes.child import Launch
from daemon.settings import DaemonSettings, ServerSettings
from routestore.errors import HostNotReadyError, InputError
from routestore.processes import command

Kind = Literal["install", "docker", "apptainer", "command", "standin"]

SCRIPTS = ("CarlaUE4.sh", "CarlaUnreal.sh")
# A server answers anyone who reaches it, so it gets no token or key that happens to be in the user's environment.
_SERVER_NAMES = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "TMPDIR",
    "TZ",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "PYENV_VERSION",
)
_SERVER_PREFIXES = ("LC_", "XDG_", "VK_", "NVIDIA_", "CUDA_", "__GL", "__NV", "DOCKER_", "APPTAINER", "SINGULARITY")
_SESSION_PREFIXES = ("DISPLAY", "WAYLAND_", "NOTIFY_SOCKET", "WATCHDOG_", "SSH_", "TERM", "JOURNAL_STREAM")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
IMAGE_FOLDERS = ("/home/carla", "/workspace")  # where the images of 0.9.15, and of later releases, hold the launcher
_ICD_IN_IMAGE = "/etc/vulkan/icd.d/nvidia_icd.json"
LOW_QUALITY_WARNING = (
    "On some hosts CARLA 0.9.15 crashes when it has both -quality-level=Low and -RenderOffScreen. "
    "Remove -quality-level=Low if this one does."
)


def _in_container(folders: Sequence[str]) -> list[str]:
    """A command that runs the first launcher in these folders, with the arguments that follow."""
    script = (
        f'for d in {" ".join(folders)}; do for s in {" ".join(SCRIPTS)}; do [ -f "$d/$s" ] && exec bash "$d/$s" "$@"; '
        'done; done; echo "No CARLA launcher in the image"; exit 127'
    )
    return ["bash", "-c", script, "carla"]


def port_flag(port: int) -> str:
    return f"-carla-rpc-port={port}"


def unattended_environment() -> dict[str, str]:
    """The user's environment, without what ties a process to a screen, a login or systemd."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SESSION_PREFIXES)}
    return {"HOME": os.path.expanduser("~")} | kept  # CARLA's client segfaults without one


def python_child(module: str, run: Path, settings: Struct | None = None) -> Launch:
    """It starts in the run folder, where no file of the user's can shadow a module."""
    env = _ONE_THREAD | unattended_environment() | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    return Launch([sys.executable, "-m", module], env, run, settings=settings)


def install_script(root: Path) -> Path:
    for name in SCRIPTS:
        if (root / name).is_file():
            return root / name
    raise InputError(
        f"server.carla_root: {root} holds neither {' nor '.join(SCRIPTS)}. Name an unpacked CARLA release."
    )


def install_towns(root: Path) -> dict[str, Path]:
    """Each town of a release, to its OpenDRIVE file.

    The small towns share one folder. Each large map, and each map of an imported package, has a folder of its own, in
    which the server takes the OpenDRIVE file whatever its name.
    """
    towns = {path.stem: path for path in sorted(root.glob("Carla*/Content/*/Maps/OpenDrive/*.xodr"))}
    for path in sorted(root.glob("Carla*/Content/*/Maps/*/OpenDrive/*.xodr")):
        folder = path.parents[1]
        towns[folder.name if (folder / f"{folder.name}.umap").exists() else path.stem] = path
    return towns


def _kind(server: ServerSettings) -> Kind:
    if server.carla_root:
        return "install"
    if server.image:
        return "apptainer" if server.image.endswith(".sif") else "docker"
    return "command" if server.command else "standin"


class Launcher:
    """`standin` is the stand-in's command line without its port, used when the settings name no other server."""

    def __init__(self, settings: DaemonSettings, standin: Sequence[str]) -> None:
        self._settings, self._standin = settings, standin
        server = settings.server
        named = [key for key in ("carla_root", "image", "command", "standin") if getattr(server, key)]
        if len(named) > 1:
            raise InputError(
                f"server.{named[0]} and server.{named[1]} each name a server. Keep one, and set the other to "
                '"" (or false).'
            )
        self.kind = _kind(server)
        if server.command and "{port}" not in server.command:
            raise InputError("server.command lacks {port}. Put it where the server takes its RPC port.")
        if server.adapters and len(server.adapters) != len(settings.gpus):
            raise InputError("server.adapters needs one number for each of gpus, in the same order.")
        try:
            self._user = pwd.getpwnam(server.user) if server.user and os.geteuid() == 0 else None
        except KeyError:
            raise InputError(f"server.user: there is no account {server.user!r}. Create it, with a home.") from None

    @cached_property
    def lacks_nvidia_runtime(self) -> bool:
        return self.kind == "docker" and docker.lacks_nvidia_runtime()

    @property
    def low_quality_off_screen(self) -> bool:
        server = self._settings.server
        line = " ".join([server.command or "-RenderOffScreen", *server.args]).lower()
        return self.kind != "standin" and "-quality-level=low" in line and "-renderoffscreen" in line

    def _device(self, gpu: int, uuid: str) -> str:
        """Names the card to a program such as dockerd, which numbers the cards differently from a Slurm job."""
        if not uuid and gpus.allocated():
            raise HostNotReadyError(f"nvidia-smi gives no UUID for GPU {gpu}, which a Slurm job needs to name its card")
        return uuid or str(gpu)

    def _docker(self, port: int, device: str, cid_file: Path) -> list[str]:
        server, ports = self._settings.server, f"{port}-{port + 2}"
        argv = ["docker", "run", "--rm", f"--cidfile={cid_file}", f"--publish=127.0.0.1:{ports}:{ports}"]
        # `--gpus` alone gives the device. Only the runtime mounts Vulkan's driver file, which images from 0.9.16 lack.
        if not self.lacks_nvidia_runtime:
            argv.append("--runtime=nvidia")
        argv += [f"--gpus=device={device}", f"--env=NVIDIA_VISIBLE_DEVICES={device}"]
        argv += ["--env=NVIDIA_DRIVER_CAPABILITIES=all", *(f"--env={name}" for name in server.env)]
        return [*argv, "--", server.image, *_in_container((".", *IMAGE_FOLDERS))]

    def _apptainer(self, env: dict[str, str]) -> list[str]:
        """It starts in the host's folder, not the image's. In older releases, `--nv` omits Vulkan's driver file."""
        argv = ["apptainer", "exec", "--nv"]
        if driver := next(filter(vulkan.is_nvidia, vulkan.driver_files(env)), None):
            argv += [f"--bind={driver}:{_ICD_IN_IMAGE}:ro"]
            argv += [f"--env={name}={_ICD_IN_IMAGE}" for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")]
        return [*argv, self._settings.server.image, *_in_container(IMAGE_FOLDERS)]

    def launch(self, port: int, gpu: int, uuid: str, cid_file: Path) -> Launch:
        """`uuid` is the GPU's, or empty if nvidia-smi does not say."""
        server, cwd = self._settings.server, cid_file.parent
        env = {
            name: value
            for name, value in unattended_environment().items()
            if name in _SERVER_NAMES or name.startswith(_SERVER_PREFIXES)
        }
        if self._user:
            env |= {"HOME": self._user.pw_dir, "USER": self._user.pw_name, "LOGNAME": self._user.pw_name}
        flags = ["-RenderOffScreen", "-nosound", port_flag(port)]
        adapters = dict(zip(self._settings.gpus, server.adapters, strict=False))
        adapter = f"-graphicsadapter={adapters.get(gpu, gpu)}"
        if self.kind == "install":
            cwd = Path(server.carla_root)
            argv = ["bash", str(install_script(cwd)), *flags, adapter]
        elif self.kind == "docker":
            argv = [*self._docker(port, self._device(gpu, uuid), cid_file), *flags]
        elif self.kind == "apptainer":
            argv = [*self._apptainer(env | server.env), *flags, adapter]
        elif self.kind == "command":
            cwd = Path(self._settings.workdir or cwd)
            device = self._device(gpu, uuid) if "{gpu_uuid}" in server.command else ""
            argv = command.split("server.command", server.command, port=port, gpu=gpu, gpu_uuid=device)
        else:
            argv, env = [*self._standin, f"--port={port}"], env | _ONE_THREAD
        return Launch([*argv, *server.args], env | server.env, cwd, self._user)
