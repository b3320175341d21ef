"""One dataset holds one kind of route, whichever way the routes come in."""

import json
import shutil

import msgspec
import pytest
from support.gate import verdict_of
from support.inprocess import main
from support.synthetic import laz, picture, read_json, sweep, write_json, write_route

from routestore import identity
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.publish import publish
from routestore.records import read_record
from routewarden import config
from routewarden.fingerprint import fingerprint
from scoring import kinds
from scoring.audit import audit
from scoring.importing import import_routes
from scoring.settings import ScoringSettings


def of(values):
    return fingerprint(config.load(None, config.Request(values=values))[0])


def plain(folder):
    return write_route(folder, 24, ours=False)


def smaller(folder):
    for path in plain(folder).glob("rgb*/*.jpg"):
        path.write_bytes(picture(int(path.stem) * 1.5, len(path.parent.name), size=(256, 64)))
    return folder


def with_radar(folder):
    shutil.copytree(plain(folder) / "boxes", folder / "radar")
    return folder


def with_other_labels(folder):
    for path in plain(folder).glob("measurements/*"):
        write_json(path, read_json(path) | {"privileged_speed": 1.0})
    return folder


def ours(folder, values=None):
    write_route(folder, 24)
    msgspec.structs.replace(read_record(folder), fingerprint=of(values or {})).write(folder)
    verdict_of(folder, ScoringSettings())
    return folder


def ours_at_low_quality(folder):
    return ours(folder, {"server.args": ["-quality-level=Low"]})


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        (plain, smaller, "picture_size"),
        (plain, with_radar, "sensor_set"),
        (plain, with_other_labels, "driver"),
        (ours, plain, "collector"),
        (ours, ours_at_low_quality, "server.args"),
    ],
)
def test_import_leaves_out_another_kind_and_audit_reports_a_mixture(tmp_path, capsys, first, second, key):
    root = tmp_path / "dataset"
    assert import_routes(first(tmp_path / "a/Town01_Rep0_a"), root, standin=True).imported == 1
    other = second(tmp_path / "b/Town01_Rep0_b")
    assert main(["import", str(other), str(root), "--standin"]) == 3
    assert f"unlike: its {key} is" in capsys.readouterr().out
    [held] = Layout(root).published()
    shutil.copytree(other, (root / held.path).with_name(other.name))
    [finding] = audit(root, jobs=1).findings
    assert (finding.kind, finding.route) == ("mixed_routes", "")
    assert key in finding.message
    assert other.name in finding.message


def test_a_route_with_lidar_is_not_taken_for_its_twin_without(tmp_path):
    without = plain(tmp_path / "source/a/Town01_Rep0_x")
    twin = shutil.copytree(without, tmp_path / "source/b/Town01_Rep0_x")
    (twin / "lidar").mkdir()
    for index in range(24):
        (twin / f"lidar/{index:04}.laz").write_bytes(laz(sweep([((9, 3, 0), (2, 1, 0.8), 0.1)], index)[::3]))
    both = import_routes(tmp_path / "source", tmp_path / "both", jobs=1)
    assert (both.imported, both.present, [each.source for each in both.left_out]) == (1, 0, [str(without)])
    import_routes(without, tmp_path / "later")
    later = import_routes(twin, tmp_path / "later")
    assert (later.present, later.unlike) == (0, 1)


def test_a_kind_of_which_no_route_is_whole_does_not_shut_out_the_others(tmp_path):
    (with_radar(tmp_path / "source/Town01_Rep0_a") / "rgb/0005.jpg").write_bytes(b"")
    plain(tmp_path / "source/Town01_Rep0_b")
    report = import_routes(tmp_path / "source", tmp_path / "dataset", jobs=1)
    assert (report.imported, report.broken, report.unlike) == (1, 1, 0)


def test_a_run_joins_imported_routes_only_with_their_kind_of_driver(tmp_path):
    layout = Layout(tmp_path / "dataset")
    import_routes(plain(tmp_path / "Town01_Rep0_a"), layout.root)
    identity.check(layout, of({"collector.command": "collect {out}"}))
    with pytest.raises(InputError, match="collector = an external one"):
        identity.check(layout, of({}))


@pytest.mark.parametrize(
    "change", [{"collector.sensors": "garage"}, {"collector.jpeg_quality": 50}, {"collector.render_every_tick": False}]
)
def test_the_sensors_may_change_only_until_a_route_is_published(tmp_path, change):
    layout = Layout(tmp_path)
    identity.settle(layout, True, of({}))
    identity.check(layout, of(change))
    publish(ours(tmp_path / "staged"), layout.destination("standin", "training", "Town01", "Town01_Rep0_a"))
    identity.check(layout, of({}))
    with pytest.raises(InputError, match=f"collected with {next(iter(change))} = "):
        identity.check(layout, of(change))


def test_a_drive_that_waited_in_staging_under_other_settings_stays_out(tmp_path):
    staged = ours_at_low_quality(tmp_path / "Town01_Rep0_a.1")
    assert "server.args" in kinds.unlike_dataset(staged, tmp_path / "data", of({})).message


def test_a_damaged_route_does_not_make_the_next_one_unlike(tmp_path):
    held = tmp_path / "data/standin/routes_training/g/Town01_Rep0_a"
    publish(plain(tmp_path / "a"), held)
    shutil.rmtree(held / "boxes")
    assert kinds.unlike_dataset(plain(tmp_path / "b"), tmp_path / "data", {}) is None


@pytest.mark.parametrize(
    ("values", "differs"),
    [
        ({"server.args": ["-quality-level=Low"]}, True),
        ({"server.args": ["-ini:/home/me/engine.ini"]}, True),
        ({"server.command": "/home/me/carla -quality-level=Low -carla-rpc-port={port}"}, True),
        ({"standin.power": 0.5}, True),
        ({"server.args": ["-nosound", "-RenderOffScreen"]}, False),
        ({"server.command": "/home/me/carla -carla-rpc-port={port}"}, False),
        ({"standin.ticks_per_s": 20, "slots": 3, "traffic.vehicles": 5}, False),
    ],
)
def test_what_shapes_the_data_is_in_the_fingerprint_without_any_path(values, differs):
    assert (of(values) != of({})) == differs
    assert "/home" not in json.dumps(of(values))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("collector.expert", "{0}/team_code/data_agent.py:E"),
        ("collector.expert", "team_code.data_agent:E"),
        ("collector.command", "{0}/bin/python {0}/team_code/data_agent.py --log log.txt"),
        ("collector.command", "python -m team_code.data_agent"),
        ("collector.command", "bash {0}/wrap.sh"),
        ("collector.checkout", "{0}"),
    ],
)
def test_code_is_known_by_its_content_and_what_it_imports_wherever_it_lies(tmp_path, monkeypatch, key, value):
    def with_code(name, helper, newline="\n"):
        folder = tmp_path / name
        (folder / "team_code").mkdir(parents=True)
        (folder / "team_code/__init__.py").write_text("raise SystemExit('nothing may be imported')")
        (folder / "team_code/data_agent.py").write_text("import os\nfrom .gains import E\n", newline=newline)
        (folder / "team_code/gains.py").write_text(helper)
        (folder / "wrap.sh").write_text('python "$(dirname "$0")/team_code/data_agent.py" > log.txt')
        (folder / "log.txt").write_text(name)
        monkeypatch.syspath_prepend(folder)
        return of({key: value.format(folder), "workdir": str(folder)})

    first = with_code("first", "E = 1")
    assert with_code("moved", "E = 1", newline="\r\n") == first
    assert with_code("edited", "E = 2") != first
