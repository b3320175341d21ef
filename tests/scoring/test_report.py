import html
import json
import os
import re
import shutil
import subprocess

import msgspec
import pytest
from support.gate import verdict_of
from support.synthetic import leaderboard_result, pose_at, write_json, write_route

from routestore import journal, plan
from routestore.errors import InputError
from routestore.evidence import Collision
from routestore.journal import Ended, Restarted, Started
from routestore.layout import Layout
from routestore.records import Drive, StagedHazard, read_record
from routestore.routes import Generated, Route
from scoring import report
from scoring.report import tracks
from scoring.settings import ScoringSettings

MARKUP = "</script><!--<img src=x onerror=document.title='run'>&amp;${x}$style`"
NIGHT_RAIN = {"sun_altitude_angle": -20.0, "precipitation": 70.0}


def build(root, routes=()):
    """The page's data."""
    report.write_report(root, root / "report.html", lambda done, total: None, routes)
    page = (root / "report.html").read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def drive(folder, hazard, attempt=1, **options):
    write_route(folder, **options)
    facts = Drive(frames=30, weather=NIGHT_RAIN, hazards=(StagedHazard(hazard, 3), StagedHazard("never_set_off")))
    msgspec.structs.replace(read_record(folder), attempt=attempt, drive=facts).write(folder)
    verdict_of(folder, ScoringSettings())


def foreign(root, name, result=None, **options):
    folder = write_route(Layout(root).destination("theirs", "training", "g", name), ours=False, **options)
    if result:
        write_json(folder / "results.json.gz", result)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of eight routes, three are accepted (one on a retry), two rejected, one crashed, one in flight, one waiting."""
    layout = Layout(tmp_path_factory.mktemp("run"))
    planned = [plan.entry(Route("Town01", (), generated=Generated(seed, 50)), "training") for seed in range(8)]
    plan.save(layout, plan.Plan(routes=planned))
    names = [each.name for each in planned]
    entries = [Started(100, name, 1) for name in names[:7]]
    for name, attempt, hazard in zip(names, (1, 1, 2), ("pedestrian", "pedestrian", "cut_in"), strict=False):
        drive(layout.destination("standin", "training", "Town01", name), hazard, attempt)
        entries.append(Ended(200, name, attempt, "accepted"))
    for name in names[2:5]:
        drive(layout.rejected / f"{name}.1", "cut_in", collisions=[Collision(80, 0, "static.fence", (300, 400, 0))])
        entries.append(Ended(150, name, 1, "rejected", True, "collisions_layout", MARKUP))
    entries += [Ended(300, names[5], 1, "crashed", True, MARKUP, "it died"), Ended(300, names[6], 1, "interrupted")]
    entries += [Restarted(100, 0, "stall"), Restarted(580, 0, MARKUP), Restarted(580, 1, MARKUP)]
    journal.append(layout.journal, *entries)
    return layout.root, build(layout.root)


def test_the_funnel_counts_routes_and_the_reasons_count_attempts(run):
    _, data = run
    assert [stage[:2] for stage in data["funnel"]] == [["Planned", 8], ["Started", 7], ["Scored", 5], ["Accepted", 3]]
    assert data["reasons"] == [["collisions_layout", 3], [MARKUP, 1], ["interrupted", 1]]
    assert (data["frames"], data["drives"], data["standin"]) == (90, 8, 6)


def test_yield_by_hazard_shows_what_retries_hide(run):
    assert [list(group.values()) for group in run[1]["hazards"]] == [["cut_in", 4, 1, 3, 0], ["pedestrian", 2, 2, 2, 2]]


def test_it_says_what_was_hit_where_and_the_likely_cause(run):
    _, data = run
    assert data["hits"] == [{"other": "static.fence", "times": 3, "median_impulse_ns": 500}]
    [town] = data["maps"]
    assert town["marks"] == [["collisions_layout", *(pytest.approx(axis, abs=0.5) for axis in pose_at(21)[:2])]] * 3
    findings = [finding for finding, _ in data["causes"]]
    assert findings[0] == "100% of collisions are with static objects, in turns (3 of 3 examined)."
    assert "25% of drives with the hazard cut_in are accepted, against 50% overall." in findings
    assert any("at one spot: Town01" in finding for finding in findings)


def test_distributions_are_of_the_accepted_frames(run):
    _, data = run
    assert (sum(data["motion"]["speeds"]), data["motion"]["speeds"][6]) == (90, 78)
    assert data["motion"]["commands"] == [["follow lane", 90]]
    assert (data["towns"], data["weather"], data["daytime"]) == ([["Town01", 90]], [["rain", 90]], [["night", 90]])


def test_restarts_are_binned_over_the_whole_run(run):
    by_cause = dict(run[1]["restarts"]["by_cause"])
    assert by_cause == {"stall": [1] + [0] * 47, MARKUP: [0] * 47 + [2]}


def test_another_tools_dataset_is_judged_by_its_results(tmp_path):
    hit = "Agent collided against object with type=vehicle.audi.tt and id=7 at (x=110.5, y=-48.25, z=0.0)"
    foreign(tmp_path, "Town12_Rep0_good")
    foreign(tmp_path, "Town12_Rep0_crash", leaderboard_result(0.6, collisions_vehicle=[hit, "in other words"]))
    foreign(tmp_path, "Town13_Rep0_placeholder", {"scores": {"score_composed": 100}})
    data = build(tmp_path)
    assert [stage[:2] for stage in data["funnel"]] == [["Found", 3], ["Scored", 2], ["Accepted", 1]]
    assert data["causes"][0][0] == "Training can see 2 routes that are not fit to train on."
    assert data["maps"][0]["marks"] == [["collisions_vehicle", 110.5, -48.2]]
    assert (data["standin"], data["journal"], data["weather"]) == (0, False, [["not recorded", 30]])


def test_loose_route_folders_are_found(tmp_path):
    write_route(tmp_path / "a" / "b" / "Town05_Rep0_x", ours=False)
    assert build(tmp_path)["towns"] == [["Town05", 30]]


def test_damaged_files_and_odd_names_do_not_stop_it(tmp_path):
    folder = foreign(tmp_path, os.fsdecode(b"Town01_Rep0_\xff"))
    for name in ("rgb/0000.jpg", "measurements/0003.json.gz", "route.json", "evidence.jsonl"):
        (folder / name).write_bytes(b"\xff\xd8 garbage")
    (folder.parent / "Town01_Rep0_empty").mkdir()
    (tmp_path / "rejected" / "no-attempt").mkdir(parents=True)
    data = build(tmp_path)
    assert sorted(row[2] for row in data["listing"]) == ["accepted", "broken", "unfit"]
    assert sorted((len(each["speeds"]), len(each["pictures"])) for each in data["details"]) == [(0, 0), (0, 0), (29, 3)]


def test_the_page_is_bounded_and_keeps_rare_faults_and_wanted_routes(tmp_path, monkeypatch):
    for name, value in {"DETAILED_DRIVES": 4, "LISTED_DRIVES": 10, "SAMPLED_ROUTES": 5}.items():
        monkeypatch.setattr(report, name, value)
    monkeypatch.setattr(tracks, "SAMPLED_FRAMES", 10)
    good = foreign(tmp_path, "Town01_Rep0_0")
    for number in range(1, 250):
        good.with_name(f"Town01_Rep0_{number}").symlink_to(good)
    foreign(tmp_path, "Town01_Rep0_77x", leaderboard_result(0.7, red_light=["ran it"]))
    data = build(tmp_path, ["Town01_Rep0_123"])
    assert (len(data["details"]), len(data["listing"]), data["drives"], data["frames"]) == (5, 15, 251, 7500)
    assert {"Town01_Rep0_123", "Town01_Rep0_77x"} <= {row[0] for row in data["listing"][:5]}
    assert (data["motion"]["frames"], sum(data["motion"]["speeds"])) == (50, 150)


def test_progress_rises_to_its_total(run, tmp_path):
    calls = []
    report.write_report(run[0], tmp_path / "page.html", lambda *call: calls.append(call))
    assert all(done <= total for done, total in calls)
    assert [done for done, _ in calls] == sorted(done for done, _ in calls)
    assert calls[-1][0] == calls[-1][1] > 0


def test_bad_input_names_the_place_and_the_remedy(run, tmp_path):
    with pytest.raises(InputError, match="holds no run and no route folder"):
        build(tmp_path)
    with pytest.raises(InputError, match="has no route named 'Town99'"):
        build(run[0], ["Town99"])
    with pytest.raises(InputError, match="cannot be written: Is a directory"):
        report.write_report(run[0], tmp_path, lambda done, total: None)


def drawn(root, profile):
    """The markup of the page's body after its script has run."""
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}", "--dump-dom"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [browser, *flags, (root / "report.html").as_uri()], capture_output=True, text=True, timeout=180, check=True
    )
    return done.stdout.partition("<main>")[2].partition("</main>")[0]


def test_a_browser_draws_it_and_text_stays_text(run, tmp_path):
    body = drawn(run[0], tmp_path)
    assert "This dataset was made by the stand-in, not by CARLA." in body
    assert f"<span>{html.escape(MARKUP, quote=False)}</span>" in body
    assert [source[:23] for source in re.findall(r'<img src="([^"]*)', body)] == ["data:image/jpeg;base64,"] * 4
    assert "1 to 8 of 8" in body
    assert not re.search("NaN|undefined|null", re.sub(r'src="[^"]*', "", body))


def test_a_browser_draws_a_run_that_has_no_route_yet(tmp_path):
    root = tmp_path / "run"
    root.mkdir()
    plan.save(Layout(root), plan.Plan(routes=[plan.entry(Route("Town01", ()), "training")]))
    build(root)
    body = drawn(root, tmp_path / "profile")
    assert "Nothing has been driven yet." in body
    assert not re.search("NaN|undefined|null|stand-in", body)
