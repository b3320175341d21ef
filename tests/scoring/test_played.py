"""The one fact `played`: what backs it, and what the gate and the counts make of it."""

import msgspec
import pytest
from msgspec.structs import replace
from support.gate import verdict_of
from support.synthetic import write_route

from daemon.monitoring.snapshot import ScenarioYield, Totals
from daemon.monitoring.status import without_room
from routestore import evidence
from routestore.evidence import ActorState, ScenarioEvent
from routestore.journal import Ended
from routestore.records import Drive, ScenarioOutcome, read_record
from routestore.routes import Generated
from scoring import played
from scoring.settings import ScoringSettings

PLAYED = ScenarioOutcome("Accident", True, 4, 20, actors=(7, 8), family="blocked_lane")
MISSED = ScenarioOutcome("Accident", False, note="the ego never came near", family="blocked_lane")
STARTED = ScenarioEvent(5, 0, "started")
NEAR, FAR = (110.0, 50.0, 0.0), (300.0, 50.0, 0.0)


def confronted(actor_id=7, position=NEAR, frame=20, number=0):
    return ScenarioEvent(frame, number, "confronted", (ActorState(actor_id, position),))


def judged(folder, outcomes, events=(), hazards=None, generated=None):
    write_route(folder)
    before = evidence.read(folder)
    log = evidence.EvidenceWriter(folder, before.header)
    for line in (*before.ticks, *events):
        log.add(line)
    log.finish(1.0)
    record = read_record(folder)
    settings = record.settings | {"hazards": {"require_played": True} if hazards is None else hazards}
    drive = Drive(frames=record.drive.frames, scenarios=tuple(outcomes))
    replace(record, drive=drive, settings=settings, route=replace(record.route, generated=generated)).write(folder)
    return verdict_of(folder, ScoringSettings())


def test_a_scenario_that_the_evidence_shows_is_played(tmp_path):
    verdict = judged(tmp_path, [PLAYED], [STARTED, confronted()])
    assert (verdict.outcome, verdict.played, verdict.hazards) == ("accepted", ("Accident",), ("blocked_lane",))


@pytest.mark.parametrize(
    "events",
    [
        [STARTED],
        [confronted()],
        [STARTED, confronted(position=FAR)],
        [STARTED, confronted(position=None)],
        [STARTED, confronted(actor_id=99)],
        [STARTED, confronted(number=1)],
        [STARTED, confronted(frame=9999)],
    ],
)
def test_the_record_alone_is_not_believed(tmp_path, events):
    verdict = judged(tmp_path, [PLAYED], events)
    assert (verdict.outcome, verdict.reason) == ("broken", "unconfirmed_scenario")


def test_a_route_whose_scenario_missed_is_rejected(tmp_path):
    verdict = judged(tmp_path, [MISSED])
    assert (verdict.outcome, verdict.reason, verdict.played, verdict.hazards) == ("rejected", "not_played", (), ())
    assert verdict.message == "Accident did not play: the ego never came near"


@pytest.mark.parametrize(
    ("outcome", "hazards", "generated", "expected"),
    [
        (MISSED, {"share": 0.5}, None, "accepted"),  # as version 0.2.0 stored its settings
        (MISSED, {"require_played": False}, None, "accepted"),
        (MISSED, {"require_played": True, "drive_unstaged": True}, None, "rejected"),
        (ScenarioOutcome("Unknown"), {"require_played": True, "drive_unstaged": True}, None, "accepted"),
        (ScenarioOutcome("cut_in", family="cut_in"), None, Generated(1, 50.0, "cut_in"), "accepted"),
        (MISSED, None, Generated(1, 50.0, "blocked_lane"), "rejected"),
    ],
)
def test_what_may_be_published_without_its_scenario(tmp_path, outcome, hazards, generated, expected):
    verdict = judged(tmp_path, [outcome], hazards=hazards, generated=generated)
    assert (verdict.outcome, verdict.played, verdict.not_staged) == (expected, (), (outcome.type,))


@pytest.mark.parametrize(("total", "allowed"), [(1, 0), (4, 0), (5, 1), (52, 10)])
def test_a_long_route_may_miss_one_scenario_in_five(total, allowed):
    assert not played.missed([MISSED] * allowed + [PLAYED] * (total - allowed))
    assert played.missed([MISSED] * (allowed + 1) + [PLAYED] * (total - allowed - 1))


def test_an_old_record_claims_nothing_as_played_and_survives_being_stored_again():
    stored = b'{"frames": 9, "hazards": [{"kind": "cut_in", "frame": 3}], "not_staged": ["HighwayExit"]}'
    drive = msgspec.json.decode(stored, type=Drive)
    assert (drive.played, drive.families, drive.not_staged) == ((), ("cut_in",), ("HighwayExit",))
    assert msgspec.json.decode(msgspec.json.encode(drive), type=Drive) == drive


def test_the_counts_by_type():
    totals = Totals()
    accepted = Ended(0, "a", 3, "accepted", played=["Accident"], no_room={"One": ["HighwayExit", "ParkingExit"]})
    totals.count_scenarios(Ended(0, "a", 1, "rejected", not_staged=["Accident"], no_room={"Two": ["HighwayExit"]}))
    totals.count_scenarios(Ended(0, "a", 2, "rejected", played=["Accident"]))
    totals.count_scenarios(accepted)
    assert (totals.scenarios, totals.not_staged) == ({"Accident": ScenarioYield(3, 2, 1)}, {})
    assert without_room(totals.no_room) == ["HighwayExit"]
    totals.take_back(accepted)
    assert totals.scenarios == {"Accident": ScenarioYield(3, 2, 0)}
