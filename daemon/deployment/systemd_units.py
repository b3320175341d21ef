"""systemd units for one run, filled in from the templates in systemd/."""

import hashlib
import os
import re
import sys
from pathlib import Path
from string import Template

from daemon.monitoring import alerts
from routestore.errors import InputError
from routestore.layout import Layout

TEMPLATES = Path(__file__).resolve().parents[2] / "systemd"
_CARRIED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CARLA_ROOT", "VK_DRIVER_FILES", "VK_ICD_FILENAMES")


def _plain(text: str) -> str:
    if not text.isprintable():
        raise InputError(f"{text!r} holds a control character, which a unit file cannot. Use another name.")
    return text.replace("%", "%%")


def _quoted(text: str) -> str:
    return '"' + _plain(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def unit_name(root: Path) -> str:
    digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:6]
    return f"routewarden-{re.sub(r'[^A-Za-z0-9_]+', '-', root.name)[:40].strip('-')}-{digest}"


def render(root: Path, user: str | None, relay: bool) -> dict[str, str]:
    """File names to their text. With `user`, a system unit; with `relay` too, the two that send its alerts."""
    name, relay = unit_name(root), relay and user is not None
    environment = " ".join(_quoted(f"{key}={os.environ[key]}") for key in _CARRIED if os.environ.get(key))
    values = {
        "description": _plain(str(root)).replace("\\", "/"),  # one at the end would join the next line
        "dir": _quoted(str(root)),
        "dir_argument": _quoted(str(root)).replace("$", "$$"),
        "outbox": _plain(str(alerts.outbox(Layout(root)))),
        "routewarden": f"{_quoted(sys.executable)} -m routewarden",
        "environment": environment,
        "user": _plain(user or ""),
        "target": "multi-user.target" if user else "default.target",
    }

    def fill(template: str, **more: str) -> str:
        return Template((TEMPLATES / template).read_text()).substitute(values, **more)

    dependencies = "After=nvidia-persistenced.service docker.service\n" if user else ""
    confinement = fill("system.conf") if user else ""
    if relay:
        dependencies += f"Wants={name}-alerts.path\n"
        confinement += f"Environment={alerts.RELAYED}=1\n"
    units = {
        f"{name}.service": fill("routewarden.service", system_dependencies=dependencies, system_confinement=confinement)
    }
    if relay:
        units[f"{name}-alerts.path"] = fill("routewarden-alerts.path")
        units[f"{name}-alerts.service"] = fill("routewarden-alerts.service")
    return units
