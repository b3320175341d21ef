"""Drives the real `routewarden` command, as a user would."""

import contextlib
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families
from support import synthetic

from routestore import plan
from routestore.generate import generate
from routestore.settings import PlanSettings

ROUTEWARDEN = [sys.executable, "-m", "routewarden"]
PATIENCE_S = 90
LENGTH_M = PlanSettings().length_m
SHORT = {
    "plan.length_m": 70,
    "traffic.vehicles": 3,
    "hazards.share": 0,
    "collector.render_every_tick": False,
    "collector.first_contact": False,  # or a fault at a given tick would strike there
}
SMALL = SHORT | {"collector.sensors": str(Path(__file__).with_name("small_rig.toml"))}


def routewarden(*arguments, **options):
    options.setdefault("env", {k: v for k, v in os.environ.items() if k != "CARLA_ROOT"})
    argv = [*ROUTEWARDEN, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE_S, check=False, **options)


def sets(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def until(condition, what=""):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return value


def names(count, towns=("Town90",), length_m=LENGTH_M):
    """Of the first generated routes, with the default seed."""
    return [plan.entry(*generate(index, 0, towns, length_m, 0.05)).name for index in range(count)]


def digest(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return hashlib.sha1(b"".join(b"%s%d" % (p.read_bytes(), p.stat().st_mtime_ns) for p in files)).hexdigest()


def read_metrics(state, **common_labels):
    """Each sample's value, by its name with its other labels."""
    found = {}
    for family in text_string_to_metric_families((state / "routewarden.prom").read_text()):
        for sample in family.samples:
            assert sample.labels.items() >= common_labels.items()
            own = "".join(f"{{{key}={value}}}" for key, value in sample.labels.items() if key not in common_labels)
            found[sample.name + own] = sample.value
    return found


def standin_command(*faults):
    return shlex.join([*ROUTEWARDEN, "sim", "--port", "{port}", *(f"--fault={fault}" for fault in faults)])


def write_templates(folder):
    """What scripted.py copies."""
    synthetic.write_route(folder / "clean", 30, ours=False)
    synthetic.write_route(folder / "collided", 30, ours=False)
    result = synthetic.leaderboard_result(0.6, collisions_vehicle=["Agent collided against a car"])
    synthetic.write_json(folder / "collided" / "results.json.gz", result)
    (folder / "black.jpg").write_bytes(synthetic.picture(0, brightness=0))


class Run:
    """One dataset, and the daemons started on it."""

    def __init__(self, root, templates=None):
        self.root, self._templates, self.daemons = root, templates, []
        self.env = {key: value for key, value in os.environ.items() if key != "CARLA_ROOT"}
        self.env["LC_TEST_RUN"] = str(root)  # of the few names that reach a server

    def script(self, *rules):
        """Returns the setting for a scripted collector that follows `rules` from now on."""
        folder = self.root.parent / "script"
        if not folder.exists():
            folder.mkdir()
            for path in self._templates.iterdir():
                (folder / path.name).symlink_to(path)
        (folder / "rules.new").write_text(json.dumps(rules))
        (folder / "rules.new").replace(folder / "rules.json")
        script = str(Path(__file__).with_name("scripted.py"))
        argv = [sys.executable, "-SI", script, str(folder), "{out}", "{port}", "{route_file}"]
        return {"collector.command": shlex.join(argv)}

    def start(self, *arguments, settings=None):
        base = {} if (self.root / "config.toml").exists() else {"disk.min_free_mib": 1, "disk.min_free_inodes": 1}
        argv = [*ROUTEWARDEN, "run", str(self.root), *map(str, arguments), *sets(base | (settings or {}))]
        self._output = self.root.parent / f"output-{len(self.daemons)}"
        with self._output.open("w") as output:
            self.daemons.append(subprocess.Popen(argv, env=self.env, stdout=output, stderr=output))
        return self.daemons[-1]

    @property
    def output(self):
        return self._output.read_text()

    def finish(self, code=0):
        assert self.daemons[-1].wait(PATIENCE_S) == code, self.output
        assert "Traceback" not in self.output
        assert not self.processes()
        return self.status()

    def run(self, *arguments, settings=None, code=0):
        self.start(*arguments, settings=settings)
        return self.finish(code)

    def status(self):
        import msgspec

        from daemon.monitoring import status

        return msgspec.to_builtins(status.read(self.root))

    def driving(self, slot=0, accepted=0, frames=1):
        """Waits until a slot is in mid-route, and returns its line of the status."""

        def line():
            assert self.daemons[-1].poll() is None, self.output
            now = self.status()
            views = [view for view in now["slots"] if view["slot"] == slot and view["phase"] == "driving"]
            return now["routes"]["accepted"] >= accepted and views and views[0]["frames"] >= frames and views[0]

        return until(line, "a slot to drive")

    def events(self, kind=None):
        path = self.root / "logs" / "events.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def published(self):
        return {path.name: path for path in self.root.glob("data/simlingo/*/*/*/*")}

    def processes(self):
        """Whatever descends from this dataset's daemons, found by other means than the daemon's own."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                env = process.environ()
                ours = env.get("LC_TEST_RUN") == str(self.root) or process.cwd().startswith(f"{self.root.parent}/")
                if ours and "ROUTEWARDEN_OWNER" in env and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


def listing(folder):
    """Every name below `folder`, with the content of each file."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else path.is_dir()
        for path in folder.rglob("*")
    }
