"""The whole way, from a command line to a dataset, with every default."""

import gzip
import json
import statistics
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.runs import SHORT, routewarden


def check_dataset(shared, root):
    checked = subprocess.run(
        [sys.executable, shared / "check-dataset", root], capture_output=True, text=True, check=False
    )
    assert checked.returncode == 0, checked.stdout


def test_a_generated_route_is_collected_scored_and_logged(run):
    (run.root.parent / "carla.py").write_text("raise SystemExit('shadowed')")
    command = [f"{sys.prefix}/bin/routewarden", "run", "out", "--count=1", "--set=disk.min_free_mib=1"]
    del run.env["HOME"]  # as under cron or a bare unit
    done = subprocess.run(command, cwd=run.root.parent, env=run.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "stand-in" in done.stdout
    status = json.loads(routewarden("status", run.root, "--json").stdout)
    assert status["routes"]["accepted"] == 1
    assert status["frames"] > 80
    assert routewarden("audit", run.root, "--decode").returncode == 0
    (name,) = run.published()
    assert f"{name} accepted" in routewarden("logs", run.root, "--route", name[-8:], "--slot", 0, "-n", 1).stdout
    assert not routewarden("logs", run.root, "--slot", 1).stdout
    assert not routewarden("logs", run.root, "--level", "error").stdout


@pytest.mark.slow
def test_public_routes_pass_the_outside_check(run, shared):
    routes = [
        shared / f"data/routes/lb2_single/T_Junction/{name}.xml"
        for name in ("Town01_Scenario7_0", "Town02_Scenario7_10")
    ]
    settings = SHORT | {"server.maps": str(shared / "data/maps")}
    run.run("--routes", routes[0], settings=settings)
    assert run.run("--routes", *routes)["routes"] == {
        "planned": 2,
        "accepted": 2,
        "rejected": 0,
        "failed": 0,
        "pending": 0,
    }
    check_dataset(shared, run.root)


@pytest.mark.slow
def test_a_public_route_far_out_in_the_whole_town12_has_lidar_points_on_its_boxes(run, shared):
    routes = ElementTree.parse(shared / "data/routes/bench2drive/bench2drive220.xml").getroot()
    far = (
        route for route in routes.iterfind("route[@town='Town12']") if float(route.find(".//position").get("y")) > 4000
    )
    routes[:] = [min(far, key=lambda route: len(route.find("waypoints")))]
    folder = run.root.parent / "maps"
    folder.mkdir()
    (folder / "Town12.xodr.gz").symlink_to(shared / "data/all_towns/Town12.xodr.gz")
    ElementTree.ElementTree(routes).write(folder / "route.xml")
    settings = {"server.maps": str(folder), "collector.sensors": "simlingo", "hazards.drive_unstaged": True}
    run.run("--routes", folder / "route.xml", settings=settings)
    [route] = run.published().values()
    boxes = [box for path in route.glob("boxes/*") for box in json.loads(gzip.decompress(path.read_bytes()))]
    points = [box["num_points"] for box in boxes if box["class"] == "car" and box["distance"] < 30]
    assert statistics.median(points) > 10
    check_dataset(shared, run.root)


def test_the_python_api_collects_and_reports(run):
    program = f"""
import routewarden
done = routewarden.run("~/{run.root.name}", count=1, settings={run.script() | {"disk.min_free_mib": 1}!r})
print(done.routes.accepted, routewarden.status({str(run.root)!r}).state, routewarden.audit("~/{run.root.name}").clean)
"""
    options = {"env": run.env | {"HOME": str(run.root.parent)}, "cwd": run.root.parent}
    assert subprocess.check_output([sys.executable, "-c", program], text=True, **options) == "1 finished 1\n"
