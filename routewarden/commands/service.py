"""Print or install a systemd unit that runs DIR. Options that say what to collect are checked and stored in DIR."""

import argparse
import os
import pwd
import subprocess
from contextlib import suppress
from pathlib import Path

from daemon.deployment import systemd_units
from routestore import ownership
from routestore.errors import InputError
from routestore.layout import Layout
from routewarden import config, operations, running
from routewarden.commands.options import add_dataset
from routewarden.commands.request import add_agent_arguments, add_request_arguments, request_of
from routewarden.planning import store
from routewarden.terminal import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--user", action="store_true", help="a unit for your own systemd (the default)")
    scope.add_argument("--system", action="store_true", help="a system unit, confined to localhost, run as DIR's owner")
    parser.add_argument("--install", action="store_true", help="write the unit, and print the command that starts it")
    add_request_arguments(parser)
    add_agent_arguments(parser)


def _install(files: dict[str, str], system: bool) -> None:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folder = Path("/etc/systemd/system") if system else home / "systemd/user"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
        print(f"Wrote {folder / name}")
    systemctl = ["systemctl"] if system else ["systemctl", "--user"]
    with suppress(FileNotFoundError):  # a new unit is found without it
        subprocess.run([*systemctl, "daemon-reload"], capture_output=True, check=False)
    command = "sudo systemctl" if system else "systemctl --user"
    print(f"Start it with: {command} enable --now {next(iter(files))}")
    if not system:
        print("To keep it running after you log out: loginctl enable-linger")


def _deliver(layout: Layout, args: argparse.Namespace) -> None:
    alerting = bool(config.load(layout, config.Request())[0].on_event)
    files = systemd_units.render(layout.root, _owner(layout) if args.system else None, relay=alerting or args.install)
    if args.install:
        _install(files, args.system)
    else:
        print(*(f"# {name}\n{text}" for name, text in files.items()), sep="\n", end="")


def _owner(layout: Layout) -> str:
    uid = (layout.config if layout.config.exists() else layout.config_copy).stat().st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        raise InputError(f"{layout.config} belongs to user {uid}, who has no account here. Use chown.") from None


def main(args: argparse.Namespace) -> int:
    request = request_of(args)
    if not (args.config or args.routes or args.set or args.count is not None or request.values):
        layout = operations.existing(args.dir)
        ownership.check(layout.root, *config.user_files(layout, config.Request()))
        _deliver(layout, args)
        return 0
    if os.environ.get("SUDO_USER") and os.geteuid() == 0:
        raise InputError("Under sudo, DIR would become root's. Give those options once without sudo, then add it.")
    layout = ownership.locate(args.dir)
    with running.storing(layout, request) as prepared:
        for check in prepared.setup.checks():
            if check.result == "setup":
                check.enforce()
        for warning in prepared.warnings:
            warn(warning)
        config.save(layout, prepared.setup.config)
        store.postpone(layout, prepared.draft)
        _deliver(layout, args)
    return 0
