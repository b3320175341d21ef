import gzip
from itertools import groupby
from pathlib import Path

import carla
import numpy as np
import pytest
from support.route_files import read_routes

import simulator
from collector.navigation import map_cache, road_graph
from collector.navigation.course import LANE_CHANGES, Command
from collector.navigation.planner import Planner, UnplannableError
from routestore.routes import Generated, Route

TOWN90 = (Path(simulator.__file__).parent / "Town90.xodr").read_text()
ROAD = """<road id="{id}" length="50" junction="-1"><link><{link} elementType="road" elementId="{other}"
contactPoint="{contact}"/></link><planView><geometry s="0" x="{x}" y="0" hdg="0" length="50"><line/></geometry>
</planView><lanes><laneSection s="0"><center><lane id="0" type="none"/></center><right><lane id="-1" type="driving">
<link><{link} id="-1"/></link><width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></right></laneSection></lanes>
</road>"""
DEAD_END = f"""<OpenDRIVE><header revMajor="1" revMinor="4"/>
{ROAD.format(id=1, x=0, link="successor", other=2, contact="start")}
{ROAD.format(id=2, x=50, link="predecessor", other=1, contact="end")}</OpenDRIVE>"""


@pytest.fixture(scope="module")
def planner():
    return Planner(carla.Map("Town90", TOWN90))


@pytest.fixture(scope="module")
def courses(planner):
    return [planner.plan(generated(seed)) for seed in range(40)]


def generated(seed, length_m=230):
    return Route("Town90", (), generated=Generated(seed, length_m))


def between(*points):
    return Route("Town90", (), points)


def runs(course):
    """Each command with the stations at which it begins and ends."""
    for command, run in groupby(range(course.end), course.commands.__getitem__):
        stations = list(run)
        yield command, stations[0], stations[-1]


def test_a_recipe_gives_the_same_course_on_another_planner(courses):
    again = Planner(carla.Map("Town90", TOWN90))
    for seed in reversed(range(10)):
        assert np.array_equal(again.plan(generated(seed)).points, courses[seed].points)


def test_generated_courses_are_long_enough_and_hold_every_manoeuvre(courses):
    assert all(225 <= course.end <= 310 for course in courses)
    assert {command for course in courses for command in course.commands} == set(Command)
    assert not any(course.junction[0] or course.junction[course.end] for course in courses)


def test_a_course_is_a_drivable_line_on_the_lanes(planner, courses):
    for course in courses:
        assert np.abs(np.diff(course.points)) == pytest.approx(1, abs=0.06)
        assert np.abs(np.angle(course.headings[1:] / course.headings[:-1])).max() < 1 / 3.7
        for station, (x, y, z, _) in list(enumerate(course.poses()))[::7]:
            lane = planner.roads.map.get_waypoint(carla.Location(x, y, z)).transform.location
            assert abs(complex(lane.x - x, lane.y - y)) < (1.9 if course.changing[station] else 0.25)


def test_a_course_cannot_be_changed(courses):
    with pytest.raises(ValueError, match="read-only"):
        courses[0].points[5] += 1


def test_commands_name_the_side_as_carla_sees_it(courses):
    """The frame is left-handed: a right turn raises the yaw, and a change to the right moves towards +1j."""
    for course in courses:
        for command, first, last in runs(course):
            turn_deg = np.angle(course.headings[last] / course.headings[first], deg=True)
            if command in LANE_CHANGES:
                lane = course.spots[last + 3]
                to_lane = (lane.position - course.points[last + 3]) / course.headings[last + 3]
                assert (to_lane.imag > 0) == (command == Command.CHANGE_RIGHT)
            elif command != Command.FOLLOW:
                assert round(turn_deg / 90) == {Command.LEFT: -1, Command.STRAIGHT: 0, Command.RIGHT: 1}[command]


def test_the_sparse_plan_marks_the_ends_and_where_each_turn_begins(courses):
    for course in courses:
        goals = course.goals
        assert (goals[0].station, goals[-1].station) == pytest.approx((0, course.end), abs=1)
        assert max(np.diff([goal.station for goal in goals])) < 205
        for command, first, _ in runs(course):
            if command != Command.FOLLOW:
                assert any(goal.command == command and abs(goal.station - first) < 3 for goal in goals)


def test_key_points_lead_through_the_same_turns(planner, courses):
    for seed, course in enumerate(courses[:15]):
        again = planner.plan(between(*planner.key_points(generated(seed))))
        turns = [[command for command, _, _ in runs(each) if command < Command.FOLLOW] for each in (course, again)]
        assert turns[0] == turns[1]
        assert abs(again.points[again.end] - course.points[course.end]) < 2


def test_points_two_metres_apart_give_the_course_back(planner, courses):
    """As Bench2Drive writes its routes, lane changes included."""
    for course in courses[:15]:
        in_junction = np.convolve(course.junction, np.ones(3), "same")
        points = [pose[:3] for station, pose in enumerate(course.poses()) if not in_junction[station]]
        again = planner.plan(between(*points[::2], points[-1]))
        assert again.end == pytest.approx(course.end, rel=0.05)


def test_a_point_behind_the_start_is_reached_round_the_block(planner):
    lane = max(planner.roads.lanes.values(), key=lambda lane: (len(lane.points), lane.key))
    start, goal = ((point.real, point.imag, 0.0) for point in lane.points[[60, 10]].tolist())
    course = planner.plan(between(start, goal))
    assert course.end > 150
    assert abs(course.points[course.end] - lane.points[10]) < 1.5


def test_a_long_course_may_pass_a_place_twice(planner):
    course, station = planner.plan(generated(3, 5000)), 0.0
    for index in range(course.end):
        station = course.locate(course.points.item(index), station)
        assert station == pytest.approx(index, abs=0.05)


@pytest.mark.parametrize(
    ("route", "message"),
    [
        (between((5, 1.7, 0), (50, 900, 0)), r"point 2 \(x=50, y=900, z=0\) is 898 m from any road of Town91"),
        (between((1e30, 0, 0), (50, 1.7, 0)), "point 1 .* is far from any road"),
        (between((80, 1.7, 0), (10, 1.7, 0)), r"no way leads from point 1 \(x=80.* to point 2 \(x=10"),
        (between((5, 1.7, 0)), "at least two points"),
        (between((5, 1.7, 0), (6, 1.7, 0)), "under 5 m apart"),
        (generated(1), "Town91 has no way that is 230 m long in lanes of 2.2 m or wider; lower plan.length_m"),
    ],
)
def test_what_cannot_be_planned_is_named(route, message):
    with pytest.raises(UnplannableError, match=message):
        Planner(carla.Map("Town91", DEAD_END)).plan(route)


def test_a_course_runs_on_past_a_dead_end():
    course = Planner(carla.Map("Town91", DEAD_END)).plan(between((5, 1.7, 0), (97, 1.7, 0)))
    assert course.end == pytest.approx(92, abs=1)
    assert course.points[-1] == pytest.approx(5 + course.end + 60 + 1.75j, abs=0.1)


@pytest.mark.parametrize("town", ["Town01", "Town02", "Town10HD"])
def test_published_routes_pass_their_scenario_triggers(shared, town):
    planner = Planner(carla.Map(town, (shared / f"data/maps/{town}.xodr").read_text()))
    routes = [route for path in (shared / "data/routes/lb2").glob(f"{town}_*.xml") for route in read_routes(path)]
    assert routes
    for route in routes:
        course = planner.plan(route)
        for scenario in route.scenarios:
            assert np.abs(course.points - complex(*scenario.trigger[:2])).min() < 2


@pytest.mark.slow
@pytest.mark.parametrize(("town", "count"), [("Town12", 104), ("Town13", 47)])
def test_bench2drive_routes_are_planned_on_the_whole_large_maps(shared, tmp_path, monkeypatch, town, count):
    monkeypatch.chdir(tmp_path)
    with gzip.open(shared / f"data/all_towns/{town}.xodr.gz", "rt") as file:
        planner = Planner(carla.Map(town, file.read()))
    routes = read_routes(shared / "data/routes/bench2drive/bench2drive220.xml")
    routes = [route for route in routes if route.town == town]
    assert len(routes) == count
    for route in routes:
        points = np.array([complex(x, y) for x, y, _ in route.points])
        assert planner.plan(route).end == pytest.approx(np.abs(np.diff(points)).sum(), rel=0.3)
    assert list(tmp_path.glob("map-cache/*/road-graph-*"))


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Plans across Town90, taken for a large map, on a new planner. Returns the path and the work on the graph."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(map_cache, "LARGE_MAP_LANES", 0)
    work = []
    for name in ("_lay_out", "_cost"):
        real = getattr(road_graph, name)
        monkeypatch.setattr(road_graph, name, lambda what, name=name, real=real: work.append(name) or real(what))

    def plan(opendrive=TOWN90):
        work.clear()
        planner = Planner(carla.Map("Town90", opendrive))
        lanes = [lane for _, lane in sorted(planner.roads.lanes.items()) if not lane.is_junction]
        ends = (lane.points.item(2) for lane in (lanes[0], lanes[len(lanes) // 2]))
        return planner.plan(between(*((end.real, end.imag, 0) for end in ends))).points.tolist(), set(work)

    return plan


def test_a_restart_does_not_make_the_road_graph_again_unless_the_map_has_changed(restart):
    path, work = restart()
    assert work == {"_lay_out", "_cost"}
    assert restart() == (path, set())
    assert restart(TOWN90.replace('laneChange="both"', 'laneChange="none"'))[1] == work


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:16] + data[16:].replace(b"\xc3\x00", b"\xc3\x01"),
    ],
    ids=["empty", "cut short", "other costs"],
)
def test_a_damaged_cache_is_made_again(restart, tmp_path, damage):
    first = restart()
    [file] = tmp_path.glob("map-cache/*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert restart() == first
    assert restart() == (first[0], set())


def test_a_cache_that_cannot_be_written_is_done_without(restart, tmp_path):
    (tmp_path / "map-cache").touch()
    assert restart() == restart()


def test_an_ordinary_town_leaves_no_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Planner(carla.Map("Town91", DEAD_END)).plan(between((5, 1.7, 0), (97, 1.7, 0)))
    assert not list(tmp_path.iterdir())


def test_a_generated_route_does_not_go_all_round_a_roundabout(shared):
    with gzip.open(shared / "data/all_towns/Town03.xodr.gz", "rt") as file:
        planner = Planner(carla.Map("Town03", file.read()))
    courses = [planner.plan(Route("Town03", (), generated=Generated(seed, 100))) for seed in range(150)]
    turned_deg = [abs(np.angle(each.headings[1:] / each.headings[:-1], deg=True)[: each.end].sum()) for each in courses]
    assert sum(np.abs(each.points).min() < 25 for each in courses) > 5  # the roundabout is at the origin
    assert max(turned_deg) < 360
