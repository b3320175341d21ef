from pathlib import Path

import pytest

from routestore.errors import InputError
from routestore.layout import Layout
from routewarden import config, reference
from routewarden.config import Request

DOCS = Path(__file__).parents[2] / "docs"
TOML = '# für München\nseed = 4\n\n[server]\nmaps = "maps"  # mine\n\n[traffic]\nvehicles = 7\n'


def load(tmp_path, data):
    (tmp_path / "c.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return config.load(None, Request(config=tmp_path / "c.toml"))[0]


@pytest.mark.parametrize(
    "saved",
    [
        TOML.encode("utf-8-sig"),
        TOML.replace("\n", "\r\n"),
        "traffic.vehicles = 7\nserver = {maps = './maps'}\nseed = 4",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_settings(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, TOML)
    assert load(tmp_path, saved).server.maps == str(tmp_path / "maps")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TOML.encode("utf-16"), "Save it as UTF-8"),
        ("[trafic]\nvehicles = 3", "no setting trafic"),
        ("[traffic]\nvehicle = 3", "Did you mean traffic.vehicles"),
        ("stall_s = 3", "Did you mean watchdog.stall_s"),
        ('[traffic]\nvehicles = "many"', "traffic.vehicles = 'many'.*Give a number, or 'auto'"),
        ("[watchdog]\nstall_s = nan", "watchdog.stall_s"),
        ('[collector]\nsensors = "all"', "Choose from 'camera'"),
        ("seed = 1\nseed 2", "line 2"),
        ("format = 2", "newer routewarden"),
        ("gpus = " + "[" * 100_000, "not valid TOML"),
        ("a." * 100_000 + "a = 1", "nested too deeply"),
        ("#" * (5 << 20), "larger than"),
    ],
    ids=lambda value: str(value[:14]),
)
def test_a_bad_file_is_refused_by_name_and_place(tmp_path, text, words):
    with pytest.raises(InputError, match=rf"c\.toml.*{words}"):
        load(tmp_path, text)


def test_set_takes_toml_or_else_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assignments = [
        "scoring.leaderboard=2.1",
        "gpus=0,2",
        "plan.towns=[Town01, Town02]",
        "server.command=./go --port={port}",
    ]
    loaded = config.load(None, Request(assignments=assignments))[0]
    assert (loaded.scoring.leaderboard, loaded.gpus, loaded.plan.towns) == ("2.1", (0, 2), ("Town01", "Town02"))
    assert (loaded.server.command, loaded.workdir) == ("./go --port={port}", str(tmp_path))


def test_saving_keeps_comments_and_resumes_from_anywhere(tmp_path, monkeypatch):
    layout = Layout(tmp_path)
    layout.config.write_text(TOML)
    request = Request(routes=[Path("a.xml")], assignments=["traffic.vehicles=9", 'server.env={"A.B" = "\\"c"}'])
    loaded = config.load(layout, request)[0]
    config.save(layout, loaded)
    monkeypatch.chdir("/")
    assert config.load(layout, Request()) == (loaded, [])
    assert all(comment in layout.config.read_text() for comment in ("# für München", "# mine"))
    assert config.load(layout, Request(routes=[Path("b.xml")]))[0].plan.routes == (*loaded.plan.routes, "/b.xml")


@pytest.mark.parametrize("secret", ["on_event=notify --token=abc", 'server.env={TOKEN = "abc"}'])
def test_only_the_owner_can_read_a_stored_token_until_they_allow_more(tmp_path, secret):
    layout = Layout(tmp_path)

    def save(*assignments):
        config.save(layout, config.load(layout, Request(assignments=assignments))[0])
        return {path.stat().st_mode & 0o777 for path in (layout.config, layout.config_copy)}

    (tmp_path / "usual").touch()
    usual = (tmp_path / "usual").stat().st_mode & 0o777
    assert save() == {usual}
    assert save(secret) == save("seed=1") == {0o600}
    layout.config.chmod(usual)
    assert save("seed=2") == {usual}


def test_dropping_one_more_field_brings_back_none_that_the_file_drops(tmp_path):
    (file := tmp_path / "c.toml").write_text('[clean.privacy]\ndrop = ["/imu"]\nkeep = ["/can"]')
    privacy = config.load_curation(file, ["clean.privacy.drop=/odom", "clean.privacy.keep=/objects"]).clean.privacy
    assert (privacy.drop, privacy.keep) == (("/imu", "/odom"), ("/objects",))


def test_the_reference_and_the_example_are_current():
    assert (DOCS / "settings.md").read_text() == reference.markdown(), "run: routewarden settings > docs/settings.md"
    assert config.load(None, Request(config=DOCS / "example.toml"))[0].plan.frames
