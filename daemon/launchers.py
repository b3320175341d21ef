"""How each kind of server, and our own children, are started."""

import os
import pwd
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from daemon.child import Launch
from daemon.settings import DaemonSettings
from routestore import command
from routestore.errors import InputError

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
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_IN_CONTAINER = (
    f'for s in {" ".join(SCRIPTS)}; do [ -f "$s" ] && exec bash "./$s" "$@"; done; echo "No launcher in $PWD"; exit 127'
)


def unattended_environment() -> dict[str, str]:
    """The user's environment, without what ties a process to a screen, a login or systemd."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SESSION_PREFIXES)}
    return {"HOME": os.path.expanduser("~")} | kept  # CARLA's client segfaults without one


def python_child(module: str, run: Path, settings: bytes) -> Launch:
    """It starts in the run folder, where no file of the user's can shadow a module."""
    env = _ONE_THREAD | unattended_environment() | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    return Launch([sys.executable, "-m", module], env, run, greeting=settings)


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
        self.kind: Literal["install", "docker", "command", "standin"] = (
            "install" if server.carla_root else "docker" if server.image else "command" if server.command else "standin"
        )
        if server.command and "{port}" not in server.command:
            raise InputError("server.command lacks {port}. Put it where the server takes its RPC port.")
        if server.adapters and len(server.adapters) != len(settings.gpus):
            raise InputError("server.adapters needs one number for each of gpus, in the same order.")
        try:
            self._user = pwd.getpwnam(server.user) if server.user and os.geteuid() == 0 else None
        except KeyError:
            raise InputError(f"server.user: there is no account {server.user!r}. Create it, with a home.") from None

    def launch(self, port: int, gpu: int | None, cid_file: Path) -> Launch:
        server, cwd = self._settings.server, cid_file.parent
        env = {
            name: value
            for name, value in unattended_environment().items()
            if name in _SERVER_NAMES or name.startswith(_SERVER_PREFIXES)
        }
        if self._user:
            env |= {"HOME": self._user.pw_dir, "USER": self._user.pw_name, "LOGNAME": self._user.pw_name}
        flags = ["-RenderOffScreen", "-nosound", f"-carla-rpc-port={port}"]
        if self.kind == "install":
            cwd = Path(server.carla_root)
            adapter = dict(zip(self._settings.gpus, server.adapters, strict=False)).get(gpu or 0, gpu or 0)
            argv = ["bash", str(install_script(cwd)), *flags, f"-graphicsadapter={adapter}"]
        elif self.kind == "docker":
            ports = f"{port}-{port + 2}"
            argv = ["docker", "run", "--rm", f"--cidfile={cid_file}", f"--publish=127.0.0.1:{ports}:{ports}"]
            argv += [f"--gpus=device={gpu or 0}", "--env=NVIDIA_DRIVER_CAPABILITIES=all"]
            argv += [f"--env={name}" for name in server.env]
            argv += ["--", server.image, "bash", "-c", _IN_CONTAINER, "carla", *flags]
        elif self.kind == "command":
            cwd = Path(self._settings.workdir or cwd)
            argv = command.split("server.command", server.command, port=port, gpu=gpu or 0)
        else:
            argv, env = [*self._standin, f"--port={port}"], env | _ONE_THREAD
        return Launch([*argv, *server.args], env | server.env, cwd, self._user)
