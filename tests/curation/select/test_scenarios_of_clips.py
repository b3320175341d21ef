"""The staging record has no part in choosing. It is carried into the clips, and steers the next run."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support.gate import verdict_of
from support.selecting import settings
from support.synthetic import write_route

import routewarden
from curation.select import clip_folders, focus
from curation.select.command import select
from curation.sources.routes import RouteRecording
from routestore.records import Recovery, ScenarioOutcome, StagedHazard, Takeover, read_record
from routestore.situations import Focus
from routewarden.config import Request, load
from scoring.audit import audit
from scoring.settings import ScoringSettings

SHORT = settings(before_s=1.5, after_s=2, confirm_s=1, keep=0.05)
RAIN = {"precipitation": 80}


def restage(folder, record, **drive):
    replace(record, drive=replace(record.drive, **{"hazards": (), "scenarios": ()} | drive)).write(folder)


def test_scenarios_reach_the_clips_and_the_steering_but_not_the_choice(tmp_path_factory):
    place = tmp_path_factory.mktemp("place")
    folder, out = write_route(place / "src/loose route <b>", 90), place / "out"
    assert verdict_of(folder, ScoringSettings()).outcome == "accepted"
    blind = select(place / "src", out, SHORT, jobs=1)
    [clip], listed = blind.clips, (out / "samples.json").read_text()
    scenarios = (
        ScenarioOutcome("HighwayCutIn", None, 0, clip.peak_frame, family="cut_in"),
        ScenarioOutcome("Accident", False, 0, 89, family="blocked_lane"),
    )
    restage(folder, read_record(folder), scenarios=scenarios, weather=RAIN)
    assert select(place / "src", out, SHORT, jobs=1) == blind
    assert (out / "samples.json").read_text() == listed
    assert load(None, Request(config=out / "steering.toml"))[0].plan.focus == (Focus(hazard="cut_in"),)
    samples = routewarden.open(out, scenario="cut_in", future_s=0)
    playing = [sample.frame + clip.stored_first_frame for sample in samples if sample.scenario == "HighwayCutIn"]
    assert playing == list(range(clip.stored_first_frame, clip.peak_frame + 1))
    assert [each.type for each in samples.routes[0].scenarios] == ["HighwayCutIn"]
    assert audit(out, rescore="stored", jobs=1).findings == []
    assert b"<b>" not in (out / "report.html").read_bytes()


@pytest.mark.parametrize(("first", "lead_in"), [(0, 10), (4, 6), (12, 0)])
def test_a_clip_of_a_recovery_gives_no_frame_that_the_student_drove(tmp_path_factory, first, lead_in):
    place = tmp_path_factory.mktemp("place")
    folder = write_route(place / "src/route", 40)
    assert verdict_of(folder, ScoringSettings()).outcome == "accepted"
    [clip] = select(place / "src", place / "first", SHORT, jobs=1).clips
    takeover = Takeover(trigger="too_fast", first_tick=50, last_tick=200, offset_m=0, speed=5, student={}, expert={})
    restage(folder, read_record(folder), recovery=Recovery(of="", lead_in_frames=10, takeover=takeover))
    clip = replace(clip, stored_first_frame=first, stored_last_frame=39)
    clip_folders.write(RouteRecording(folder, 40), clip, place / "out", copy=False)
    assert routewarden.open(place / "out")[0].frame == lead_in


CUT_IN = [Focus(hazard="cut_in")]
CONDITIONS = [Focus(town="Town01", weight=0.5), Focus(sky="rain", daytime="day", weight=0.5)]


@pytest.mark.parametrize(
    ("drive", "expected"),
    [
        ({"scenarios": (ScenarioOutcome("HighwayCutIn", True, 110, 120, family="cut_in"),)}, CUT_IN),
        ({"scenarios": (ScenarioOutcome("HighwayCutIn", True, 20, 100, family="cut_in"),)}, CUT_IN),
        ({"scenarios": (ScenarioOutcome("HighwayCutIn", True, 20, 99, family="cut_in"),)}, CONDITIONS),
        ({"scenarios": (ScenarioOutcome("HighwayCutIn", False, 110, 120, family="cut_in"),)}, CONDITIONS),
        ({"hazards": (StagedHazard("cut_in", 80),)}, CUT_IN),  # as version 0.2.0 recorded it
        ({"hazards": (StagedHazard("cut_in", 10),)}, CONDITIONS),
    ],
)
def test_a_hazard_that_plays_in_a_clip_is_asked_for_in_any_town_and_weather(tmp_path, drive, expected):
    folder = write_route(tmp_path / "route", 2)
    restage(folder, read_record(folder), weather=RAIN, **drive)
    recording = RouteRecording(folder, 200)
    clip = SimpleNamespace(first_frame=100, last_frame=160, confirmed=True, peak=SimpleNamespace(value=0.5))
    assert focus.entries([recording], [(recording, clip)]) == expected
