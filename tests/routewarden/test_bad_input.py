"""Bad input gets exit 2 and one message, before anything starts."""

import pytest
from support.runs import routewarden

ROUTE = """<routes><route id="3" town="{town}"><waypoints><position x="{x}" y="-112" z="0"/>
<position x="26" y="-115" z="0"/></waypoints><scenarios>{scenarios}</scenarios></route></routes>"""
SCENARIO = '<scenario name="x" type="Unheard"><trigger_point x="0" y="0" z="0" yaw="0"/></scenario>'


def refusal(*arguments, **options):
    result = routewarden(*arguments, **options)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--count"),
        (["--count", "-1"], "plan.count"),
        (["--count", "101"], "server.standin=true"),
        (["--count", "1", "--set", "slot=2"], "Did you mean slots"),
        (["--count", "1", "--set", "server.carla_root=nowhere"], "CarlaUE4.sh"),
        (["--count", "1", "--set", "server.maps=nowhere"], "no .xodr"),
        (["--count", "1", "--set", "server.command=carla"], "{port}"),
        (["--count", "1", "--set", "collector.command=cd x && go {out}"], "sh -c"),
        (["--count", "1", "--set", "on_event=./absent"], "no program"),
        (["--routes", "absent.xml"], "absent.xml"),
        (["--routes", "far.xml"], "far.xml, route 3"),
        (["--routes", "town.xml"], "has no Town13"),
        (["--routes", "flow.xml"], "Unheard (2)"),
    ],
)
def test_a_refused_first_run_leaves_nothing_behind(run, arguments, words):
    folder = run.root.parent
    for name, town, scenarios in (("far", "Town90", ""), ("town", "Town13", ""), ("flow", "Town90", SCENARIO * 2)):
        (folder / f"{name}.xml").write_text(
            ROUTE.format(town=town, scenarios=scenarios, x=9000 if name == "far" else 106)
        )
    assert words in refusal("run", "out", *arguments, cwd=folder)
    assert not run.root.exists()


@pytest.mark.parametrize(("name", "words"), [("rgb_v2", "'rgb'"), ("données", "ASCII"), ("file/out", "Cannot write")])
def test_a_folder_that_cannot_serve_is_refused(run, name, words):
    (run.root.parent / "file").touch()
    assert words in refusal("run", run.root.parent / name, "--count", 1)


def test_a_dataset_refuses_settings_that_would_change_its_data(run):
    run.run("--count", 1, settings=run.script())
    (run.root / "staging" / "my notes").mkdir()
    before = (run.root / "config.toml").read_text()
    assert "another folder" in refusal("run", run.root, "--count", 2, "--set", 'collector.command=""')
    assert (run.root / "config.toml").read_text() == before
    assert run.run(settings={"watchdog.stall_s": 5})["state"] == "finished"
    assert (run.root / "staging" / "my notes").exists()
    (run.root / "data/simlingo/standin").rename(run.root / "data/simlingo/carla")
    for record in run.root.glob("data/*/*/*/*/*/route.json"):
        record.unlink()
    assert "never mixes" in refusal("run", run.root)


@pytest.mark.parametrize("command", ["stop", "logs", "retry", "service"])
def test_a_folder_without_a_run_is_named(tmp_path, command):
    assert "holds no routewarden run" in refusal(command, tmp_path)
    assert routewarden("status", tmp_path / "absent", "--json").returncode == 4
