"""Route files and maps as people really have them, through the commands."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import pytest
from support.runs import routewarden, sets, standin_command

from curation.sources.find import recordings
from routestore import journal, plan
from routestore.layout import Layout
from scoring.report import write_report
from simulator.towns import town_files


def road(number, x, y, heading, length, curvature, lane="driving", count=4):
    links = f'<predecessor elementType="road" elementId="{(number - 1) % count}" contactPoint="end"/>'
    links += f'<successor elementType="road" elementId="{(number + 1) % count}" contactPoint="start"/>'
    shape = f'<arc curvature="{curvature}"/>' if curvature else "<line/>"
    return f"""<road id="{number}" length="{length}" junction="-1"><link>{links}</link><planView>
<geometry s="0" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}</geometry></planView><lanes>
<laneSection s="0"><center><lane id="0" type="none"/></center>
<right><lane id="-1" type="{lane}"><link><predecessor id="-1"/>
<successor id="-1"/></link><width sOffset="0" a="4" b="0" c="0" d="0"/></lane></right></laneSection></lanes></road>"""


def oval(lane="driving"):
    """One lane round a course of about 650 m. It runs along y = 2 from x = 0 to 200."""
    half_turn = 3.14159265
    parts = [(0, 0, 0, 200, 0), (200, 0, 0, 40 * half_turn, 1 / 40)]
    parts += [(200, 80, half_turn, 200, 0), (0, 80, half_turn, 40 * half_turn, 1 / 40)]
    return f"<OpenDRIVE><header/>{''.join(road(number, *part, lane) for number, part in enumerate(parts))}</OpenDRIVE>"


def route(name, *xs, town="Oval", y=2):
    points = "".join(f'<waypoint x="{x}" y="{y}" z="0"/>' for x in xs)
    return f'<route id="{name}" town="{town}">{points}</route>'


@pytest.fixture
def maps(run):
    folder = run.root.parent / "maps"
    folder.mkdir()
    (folder / "Oval.xodr.gz").write_bytes(gzip.compress(oval().encode()))
    return folder


def routes(run, **files):
    folder = run.root.parent / "routes"
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.xml").write_text(f"<routes>{text}</routes>")
    return folder


def test_all_bad_routes_are_listed_at_once_and_can_be_skipped(run, maps):
    (maps / "Paths.xodr").write_text(oval("sidewalk"))
    folder = routes(
        run,
        a=route("good", 20, 90) + route("empty") + route("off", 20, 90, y=30) + route("behind", 20, 150, 100),
        b="<route",
        c=route("absent", 20, 90, town="Town13") + route("paths", 20, 90, town="Paths") + route("short", 20, 21),
    )
    places = ["a.xml, route empty", "a.xml, route off", "b.xml is not", "route absent", "route paths", "route short"]
    settings = run.script() | {"server.maps": str(maps), "plan.repetitions": 2}
    refused = routewarden("run", run.root, "--routes", folder, *sets(settings))
    assert (refused.returncode, run.root.exists()) == (2, False)
    assert [refused.stderr.count(place) for place in places] == [1] * 6
    assert re.search(r"all 6 problems.*plan\.skip_unplannable", refused.stderr)
    checks = json.loads(routewarden("doctor", "--routes", folder, "--json", *sets(settings)).stdout)["checks"]
    assert [check["result"] for check in checks] == ["setup"] * 7

    ended = run.run("--routes", folder, settings=settings | {"plan.skip_unplannable": True})
    assert (ended["routes"]["planned"], ended["routes"]["accepted"]) == (4, 4)
    *skipped, detour = (event["message"] for event in run.events("plan"))
    assert [sum(line.startswith("Skipped") and place in line for line in skipped) for place in places] == [1] * 6
    assert re.search(r"route behind: a detour of 6\d\d m leads from point 2 to point 3 .* 50 m apart", detour)
    assert run.events()[0]["event"] == "plan"

    routes(run, b=route("mended", 30, 120))
    assert run.run("--routes", folder / "b.xml")["routes"]["accepted"] == 6


def test_doctor_tells_of_a_detour_and_of_the_routes_held_out(run, maps):
    folder = routes(run, a=route("on", 20, 90, 150), my_validation=route("back", 10, 60, 190, 100, 150))
    report = routewarden("doctor", run.root, "--routes", folder, f"--set=server.maps={maps}")
    assert report.returncode == 0
    assert re.findall(r"WARN.*route (\w+): a detour .* point (\d) to", report.stdout) == [("back", "3")]
    assert "Held out for validation: 1 route, from my_validation.xml" in report.stdout


@pytest.mark.slow
def test_a_town_that_only_the_server_can_deny_is_skipped_too(run):
    folder = routes(run, a=route("absent", 20, 90, town="Town13"))
    settings = run.script() | {"server.command": standin_command(), "plan.skip_unplannable": True}
    run.run("--routes", folder, settings=settings, code=2)
    assert "No route is left" in run.output
    assert run.run("--routes", folder, "--count", 1, settings=settings)["routes"]["planned"] == 1
    ended = run.run("--routes", folder)
    assert (ended["routes"]["planned"], ended["routes"]["pending"]) == (1, 0)
    assert ["has no Town13" in event["message"] for event in run.events("plan")] == [True, True]


@pytest.mark.slow
def test_a_wider_filter_adds_routes_from_the_files_that_were_read(run, maps):
    shutil.copy(maps / "Oval.xodr.gz", maps / "Twin.xodr.gz")
    folder = routes(run, a=route(1, 20, 90) + route(2, 20, 90, town="Twin") + route(3, town="Town13"))
    settings = run.script() | {"server.maps": str(maps)}
    mistyped = routewarden("run", run.root, "--routes", folder, "--set=plan.only_towns=Ovl", *sets(settings))
    assert (mistyped.returncode, "'Ovl'. They have Oval, Town13, Twin" in mistyped.stderr) == (2, True)
    assert run.run("--routes", folder, settings=settings | {"plan.only_towns": ["Oval"]})["routes"]["accepted"] == 1
    assert run.run(settings={"plan.only_towns": ["Twin"]})["routes"]["accepted"] == 2
    run.run("--routes", shutil.copy(folder / "a.xml", folder / "validation.xml"))
    assert "already has 1 route of these validation files for training" in run.output
    shutil.rmtree(folder)
    assert run.run(settings={"plan.only_towns": []})["routes"]["planned"] == 2


@pytest.mark.slow
def test_towns_of_any_name_are_published_for_the_loaders_and_known_by_their_own(run, maps):
    towns = ["Campus Süd", "Campus_Sud", "Town05_rgb [measurements]*"]
    (maps / "Oval.xodr.gz").unlink()
    for town in towns:
        shutil.copy(town_files(None)["Town90"], maps / f"{town}.xodr")
    layout, rules = Layout(run.root), [(rf"{plan.folder_town(towns[0])}\w+\.1@", "hang"), (r"\.1@", "crash")]
    daemon = run.start("--count", 3, settings=run.script(*rules) | {"server.maps": str(maps), "slots": 1})
    while (view := run.driving())["town"] != towns[0]:
        assert view["town"] in towns
    daemon.kill()
    daemon.wait()
    assert run.run()["routes"]["accepted"] == 3
    assert not list(layout.staging.iterdir())
    assert len({path.parent for path in run.published().values()}) == 3
    assert routewarden("logs", run.root, "--route", "Süd").stdout.count(" accepted") == 1
    audit = json.loads(routewarden("audit", run.root, "--json").stdout)
    assert (audit["findings"], audit["loaders"]["simlingo"]["kept"]) == ([], 3)
    assert sorted(recording.situation.town for recording in recordings(run.root)) == towns

    write_report(run.root, page := run.root.parent / "report.html", lambda *_: None, jobs=1)
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page.read_text(), re.DOTALL)[1])
    assert sorted((group["name"], group["drives"]) for group in data["town_yields"]) == [(town, 2) for town in towns]

    before, attempts = plan.load(layout).routes, len(journal.read(layout))
    layout.plan.unlink()
    run.run()
    assert len(journal.read(layout)) == attempts
    assert {(one.name, one.town) for one in plan.recover(layout)} == {(one.name, one.town) for one in before}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (oval("restricted"), "has no driving lane"),
        (re.sub("(?s)<planView>.*?</planView>", "", oval()), "parser crashes with SIG"),
        (oval()[:300], "cannot be read as OpenDRIVE"),
    ],
    ids=["no lane", "crash", "cut"],
)
@pytest.mark.parametrize("wish", ["--count=2", "--set=plan.frames=100"])
def test_a_map_that_cannot_be_driven_stops_the_run_before_it_starts(run, maps, text, words, wish):
    (maps / "Town12.xodr").write_text(text)
    (maps / "Oval.xodr.gz").unlink()
    result = routewarden("run", run.root, wish, f"--set=server.maps={maps}", "--set=plan.skip_unplannable=true")
    assert (result.returncode, result.stderr.count("\n"), run.root.exists()) == (2, 1, False)
    assert re.search(rf"Town12\.xodr.*{words}.*remove", result.stderr)


SURVEY = """
import json, os, sys, time
from collector.preflight import route_check
from routestore.routes import Route
from routestore.route_check import Question

os.sched_getaffinity = lambda _: range(8)
steps = route_check.Planner.steps

def watched(planner, route):
    if route.source == "crashes":
        os.abort()
    while route.source == "loops":
        pass
    began = time.monotonic()
    time.sleep(0.05)
    os.write(1, f"span {began} {time.monotonic()}\\n".encode())
    return steps(planner, route)

route_check.Planner.steps, route_check.CPU_S, route_check.MIN_BATCH = watched, 0.5, int(sys.argv[2])
route_check.WORKER_BYTES = int(sys.argv[3]) << 20
routes = {name: Route("Oval", (), ((20, 2, 0), (90, 2, 0)), source=name) for name in sys.argv[4:]}
answer = route_check.check_routes(Question("", dict.fromkeys(json.loads(sys.argv[1]), routes)))
print("answer", json.dumps(answer.unplannable))
"""


def survey(paths, *arguments):
    argv = [sys.executable, "-c", SURVEY, json.dumps(list(map(str, paths))), *map(str, arguments)]
    output = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    spans = [(float(began), float(ended)) for began, ended in re.findall(r"span (\S+) (\S+)", output)]
    return spans, json.loads(output.partition("answer ")[2])


def test_a_route_that_crashes_or_hangs_the_planner_is_named_and_the_rest_are_checked(maps):
    spans, faults = survey([maps / "Oval.xodr.gz"], 200, 64, "a", "crashes", "b", "loops", "c")
    assert (len(spans), sorted(faults)) == (3, ["crashes", "loops"])
    assert "SIGABRT" in faults["crashes"]
    assert "does not finish" in faults["loops"]


def test_maps_that_fill_the_memory_budget_are_surveyed_one_at_a_time(maps):
    twin = shutil.copy(maps / "Oval.xodr.gz", maps / "Twin.xodr.gz")
    spans, _ = survey([maps / "Oval.xodr.gz", twin], 1, 800, *"abcd")
    assert len(spans) == 8
    assert not any(one[0] < other[0] < one[1] for one in spans for other in spans)
