import codecs
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.route_files import read_routes

from routestore import manifest, plan, route_files, route_xml
from routestore.errors import InputError
from routestore.generate import generate
from routestore.layout import Layout
from routestore.processes import command
from routestore.publish import publish
from routestore.settings import PlanSettings

XML = """<?xml version="1.0" encoding="UTF-8"?>
<routes>
  <route id="7" town="Town01">
    <weathers><weather route_percentage="0" cloudiness="5" wetness="0"/></weathers>
    <waypoints><position x="1.5" y="0" z="0"/><position x="90" y="-2" z="0"/></waypoints>
    <scenarios><scenario name="a" type="ControlLoss"><trigger_point x="3" y="0" z="0" yaw="0"/>
      <other_actor model="a"/><other_actor model="b"/></scenario></scenarios>
  </route>
</routes>
"""
LINES = XML.splitlines()


def names(tmp_path, data, name="routes.xml"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return [plan.entry(route, "training").name for route in read_routes(tmp_path / name)]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + XML.encode(),
        XML.replace("\n", "\r\n"),
        XML.replace("UTF-8", "UTF-16").encode("utf-16"),
        XML.replace("UTF-8", "ISO-8859-1").replace("<routes>", "<routes><!-- Köln -->").encode("latin-1"),
        XML.replace("<waypoints>", "<waypoints><!-- départ <position/> -->"),
        "\n".join([*LINES[:3], LINES[4], LINES[3], *LINES[5:]]),
        XML.replace('x="1.5" y="0"', "y='-0.0' x=' 1.50 '").replace('id="7"', 'id="8"'),
        XML.replace('cloudiness="5" wetness="0"', 'wetness="0.0" cloudiness="5"'),
    ],
    ids=["bom", "crlf", "utf-16", "latin-1", "comment", "order", "spelling", "attributes"],
)
def test_a_file_as_people_save_it_gives_the_same_plan(tmp_path, saved):
    assert names(tmp_path, saved, "Straße é.xml") == names(tmp_path, XML)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (XML[:200], "line 5"),
        (XML.replace('x="90"', 'x="90,5"'), "route 7, point 2.*x='90,5'"),
        (XML.replace('x="90"', 'x="nan"'), "point 2"),
        (XML.replace(' town="Town01"', ""), "names no town"),
        (XML.replace('<position x="90" y="-2" z="0"/>', ""), "1 points"),
        ("<routes/>", "no <route>"),
        ("<a>" * 100_000, "nests"),
        ('<!DOCTYPE r [<!ENTITY a "aaaa">]><routes>&a;</routes>', "entities"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_by_name_and_place(tmp_path, text, words):
    with pytest.raises(InputError, match=rf"routes\.xml.*{words}"):
        names(tmp_path, text)


@pytest.mark.parametrize(
    "shape",
    ["{weather}</weather>{a}{b}", "{weather}{a}{b}</weather>", "{weather}{a}</weather><leg><part>{b}</part></leg>"],
)
def test_waypoints_count_at_any_depth(tmp_path, shape):
    parts = {"weather": '<weather id="Dusk" cloudiness="25">', "a": '<waypoint x="1" y="2" z="0" yaw="9"/>'}
    body = shape.format(**parts, b='<waypoint x="80" y="2" z="0"/>')
    (tmp_path / "a.xml").write_text(f'<routes><route id="0" town="Town01">{body}</route></routes>')
    (route,) = read_routes(tmp_path / "a.xml")
    assert (route.points, route.weather[0].values["cloudiness"]) == (((1, 2, 0), (80, 2, 0)), 25)


def test_routes_keep_the_names_that_0_2_0_gave_them(tmp_path):
    assert names(tmp_path, XML) == ["Town01_Rep0_b59867983f291b53"]
    assert names(tmp_path, XML.replace('<other_actor model="a"/><other_actor model="b"/>', "")) == [
        "Town01_Rep0_e3130905d7bdd65c"
    ]
    assert plan.entry(*generate(0, 0, ["Town01"], 180.0, 0.05)).name == "Town01_Rep0_52564defa1ec512c"


def with_a_new_field(value):
    """The same value, as a later release would hold it that has added an optional field to every struct."""
    if isinstance(value, tuple):
        return tuple(map(with_a_new_field, value))
    if not isinstance(value, msgspec.Struct):
        return value
    later = msgspec.defstruct("Later", [("added", str, "")], bases=(type(value),))
    return later(*map(with_a_new_field, msgspec.structs.astuple(value)))


def test_a_new_optional_field_renames_no_route(tmp_path):
    (tmp_path / "a.xml").write_text(XML)
    for route in (*read_routes(tmp_path / "a.xml"), generate(0, 0, ["Town01"], 180.0, 0.05)[0]):
        assert plan.entry(with_a_new_field(route), "training") == plan.entry(route, "training")


def test_an_absurdly_large_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.xml").open("wb") as file:
        file.truncate(1 << 32)
    with pytest.raises(InputError, match="larger than"):
        read_routes(tmp_path / "big.xml")


def test_every_public_route_survives_being_written_for_an_external_collector(shared, tmp_path):
    routes = route_files.read([shared / "data/routes"], PlanSettings(), tmp_path).routes
    assert len(routes) == sum(path.read_bytes().count(b"<route ") for path in shared.glob("data/routes/**/*.xml"))
    assert len(routes) >= 627
    for route, split in routes[::7]:
        route_xml.write(route, tmp_path / "one.xml")
        assert [plan.entry(again, split).name for again in read_routes(tmp_path / "one.xml")] == [
            plan.entry(route, split).name
        ]


def test_generated_routes_spread_over_towns_skies_daylight_and_splits():
    made = [generate(index, 0, ["Town01", "Town02"], 230.0, 0.1) for index in range(700)]
    night = [route.weather[0].values["sun_altitude_angle"] < 0 for route, _ in made]
    kinds = {(r.town, r.weather[0].values["precipitation"], dark) for (r, _), dark in zip(made, night, strict=True)}
    assert len(kinds) == 2 * 3 * 2
    held_out = Counter(route.town for route, split in made if split == "validation")
    assert all(30 <= held_out[town] <= 40 for town in ("Town01", "Town02"))
    assert len({plan.entry(*one).name for one in made}) == 700


def test_a_plan_from_a_newer_release_is_refused_not_replaced(tmp_path):
    plan.save(Layout(tmp_path), plan.Plan(format=plan.FORMAT + 1))
    with pytest.raises(InputError, match="newer routewarden"):
        plan.load(Layout(tmp_path))


def test_publishing_never_replaces_a_route(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    assert publish(tmp_path / "first", tmp_path / "data/route")
    assert not publish(tmp_path / "second", tmp_path / "data/route")
    assert (tmp_path / "data/route/file").read_text() == "first"
    assert manifest.verify(tmp_path / "data/route") == []


@given(st.text())
def test_a_value_stays_one_argument(value):
    filled = command.split("x", "tool --out={out} '{a: 1} {other}'", out=value, port=1)
    assert filled == ["tool", f"--out={value}", "{a: 1} {other}"]
