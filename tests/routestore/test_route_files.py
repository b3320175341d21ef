"""Folders of route files: finding them, filtering them, and the split of each route."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routestore import plan, route_files
from routestore.frames.names import naming_fault
from routestore.routes import Route
from routestore.settings import PlanSettings


def route(x=90, town="Town01", scenarios=()):
    nodes = "".join(
        f'<scenario type="{kind}"><trigger_point x="0" y="0" z="0" yaw="0"/></scenario>' for kind in scenarios
    )
    points = f'<position x="0" y="0" z="0"/><position x="{x}" y="0" z="0"/>'
    return f'<route id="{x}" town="{town}"><waypoints>{points}</waypoints><scenarios>{nodes}</scenarios></route>'


def write(path, *routes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<routes>{''.join(routes or [route()])}</routes>")
    return path


def read(root, *sources, **settings):
    return route_files.read(sources, PlanSettings(**settings), root / "out")


def splits(root, *sources):
    return [planned.split for planned in plan.new_entries(plan.Plan(), read(root, *sources).routes, 1)]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("routes_validation/a.xml", "validation"),
        ("my Validation/Town12/Accident/a.xml", "validation"),
        ("routes/routes_validation.xml", "validation"),
        ("validation/routes_training.xml", "validation"),
        ("training/validation_1/a.xml", "validation"),
        ("validation_study/routes_training/a.xml", "training"),
        ("routes/a.xml", "training"),
    ],
)
def test_a_route_has_one_split_however_its_file_is_named(tmp_path, monkeypatch, name, split):
    root = tmp_path / "validation project"
    file = write(root / name)
    (root / "file link.xml").symlink_to(file)
    (root / "links").mkdir()
    (root / "links" / "folder").symlink_to(file.parent)
    (root / "links" / "loop").symlink_to(root / "links")
    monkeypatch.chdir(file.parent)
    ways = [file, file.parent, root / name.split("/")[0], root, root / "file link.xml", root / "links"]
    ways += [file.relative_to(file.parent), file.parent.relative_to(file.parent), root / "links/folder" / file.name]
    assert [splits(root, way) for way in ways] == [[split]] * len(ways)


def test_a_split_made_of_links_holds_its_routes_out_in_any_order(tmp_path):
    write(tmp_path / "routes/all/deep/a.xml")
    (tmp_path / "routes/routes_validation").symlink_to(tmp_path / "routes/all")
    both = [tmp_path / "routes/all", tmp_path / "routes/routes_validation"]
    assert (
        splits(tmp_path, *both)
        == splits(tmp_path, *both[::-1])
        == splits(tmp_path, tmp_path / "routes")
        == ["validation"]
    )


def test_a_dataset_inside_the_folder_of_the_split_still_holds_it_out(tmp_path):
    assert splits(tmp_path / "routes_validation", write(tmp_path / "routes_validation/a.xml")) == ["validation"]


def test_a_stored_route_keeps_its_name_and_its_split_in_later_repetitions(tmp_path):
    found = read(tmp_path, write(tmp_path / "routes_validation/a.xml", route(town="Town01_measurements"))).routes
    stored = plan.entry(found[0][0], "training")
    stored.name = f"Town01_measurements_Rep0_{stored.id}"  # as 0.2.0 named it
    added = plan.new_entries(plan.Plan(routes=[stored]), found, 2)
    assert [(planned.id, planned.repetition, planned.split) for planned in added] == [(stored.id, 1, "training")]


def test_every_bad_file_and_route_is_told_and_the_good_ones_are_kept(tmp_path):
    write(tmp_path / "r/a.xml", route(1), '<route id="e" town="Town01"><waypoints/></route>', route("x"), route(2))
    (tmp_path / "r/b.xml").write_text(f"<routes>{route(3)}<rou")
    (tmp_path / "r/c.xml").symlink_to("gone.xml")
    write(tmp_path / "r/d\udce9.XML", route(4))
    (tmp_path / "r/._a.xml").write_bytes(b"\0\5")
    reading = read(tmp_path, tmp_path / "r")
    assert [planned.route.points[1][0] for planned in plan.new_entries(plan.Plan(), reading.routes, 1)] == [1, 2, 4]
    wanted = ["a.xml, route e: .* 0 points", "a.xml, route x, point 2", "b.xml is not well-formed", "c.xml: No such"]
    assert all(re.search(words, fault) for words, fault in zip(wanted, reading.faults, strict=True))


@pytest.mark.parametrize(
    ("settings", "kept", "faults"),
    [
        ({}, [1, 2, 3], 1),
        ({"only_towns": ("town01",)}, [1, 2], 0),
        ({"only_scenarios": ("Accident",)}, [2, 3], 0),
        ({"only_scenarios": ("none", "ControlLoss")}, [1, 3], 1),
        ({"only_scenarios": ("Accident",), "skip_scenarios": ("ControlLoss",)}, [2], 0),
        ({"only_towns": ("Town02",), "skip_scenarios": ("none",)}, [3], 0),
    ],
)
def test_filters_choose_by_town_and_scenario_type(tmp_path, settings, kept, faults):
    routes = route(1), route(2, scenarios=["Accident"]), route(3, "Town02", ["Accident", "ControlLoss"])
    reading = read(tmp_path, write(tmp_path / "a.xml", *routes, route("bad", "Town02")), **settings)
    assert ([found.points[1][0] for found, _ in reading.routes], len(reading.faults)) == (kept, faults)


PIECES = ["Town", "12", "rgb", "RGB", "r", "gb", "measurements", "lb1_split", "routes_validation", "_Rep", "Rep", "3"]
TOWNS = st.lists(st.sampled_from([*PIECES, *" _-*?[]./é東"]) | st.text(max_size=80), min_size=1, max_size=6).map(
    "".join
)


@given(towns=st.sets(TOWNS, min_size=2, max_size=8))
def test_any_town_gets_a_folder_of_its_own_that_the_loaders_read(towns):
    folders = {town: plan.folder_town(town) for town in towns}
    assert len(set(folders.values())) == len(towns)
    for town, folder in folders.items():
        planned = plan.entry(Route(town, ()), "training", 7)
        parts = ("carla", "routes_training", f"{folder}_Repetition0", planned.name)
        assert (naming_fault(parts), planned.town, planned.repetition) == (None, town, 7)
        assert re.fullmatch(r"Town\d\w{,99}", planned.name, re.ASCII)
        assert re.search(r"_Rep(\d+)", planned.name)[1] == "7"
        assert not re.search("lb1_split|routes_validation", planned.name)


def test_similar_towns_stay_apart_and_carlas_keep_their_names():
    similar = ["Campus Main", "Campus_Main", "campus-main", "Cämpus Main", "東京", "大阪", "Town00_campus_main"]
    assert len(set(map(plan.folder_town, similar))) == len(similar)
    assert plan.folder_town("Campus_Main") == "Town00_campus_main_d30313fa"
    assert [plan.folder_town(town) for town in ("Town01", "Town10HD_Opt")] == ["Town01", "Town10HD_Opt"]
