"""Which events get a label, over which frames, and whether the ego dealt with them."""

from math import radians
from types import SimpleNamespace

import pytest
from support.hazard_scenes import labels_of, mover, ramp
from support.labels import exported, route_folder, write_scene
from support.synthetic import read_json, write_json

from curation.label import catalogue
from curation.label.drive import RecordedDrive
from curation.sources.recording import Actor
from routestore.frames.labels import BoxLabel
from routestore.records import ScenarioOutcome

STOPS = ramp((8, 8), (18, 0))  # the ego, which stands from x = 25 on
WALKER = mover(30 + 6j, ramp((4, 0), (5, 1.6)), -90, "walker")


def types(labels):
    return [label.hazard_type for label in labels]


def played(family, first, last, *actors):
    return ScenarioOutcome("Scripted", True, first, last, actors=actors, family=family)


def test_a_braking_queue_is_one_event():
    queue = {at + 1: mover(14 + 7 * at, ramp((7 - at, 8), (12 - at, 0))) for at in range(4)}
    [label] = labels_of(mover(0, STOPS), queue)
    assert (label.hazard_type, label.actor_id, label.mitigated) == ("lead_braking", 1, True)
    assert "lead_stopped" in types(label.also)


@pytest.mark.parametrize(("speed", "count"), [(2, 1), (5, 2)], ids=["moves up", "drives on"])
def test_a_queue_that_moves_up_stays_one_stopped_lead(speed, count):
    lead = mover(24, ramp((14, 0), (16, speed), (30, speed), (32, 0)))
    ego = mover(0, ramp((4, 6), (12, 0), (17, 0), (19, speed), (35, speed), (37, 0)))
    labels = [each for label in labels_of(ego, {1: lead}) for each in label.with_also()]
    found = [each for each in labels if each.hazard_type == "lead_stopped"]
    assert len(found) == count
    assert found[-1].last_frame == 47


@pytest.mark.parametrize(
    ("kind", "heading_deg", "wanted"),
    [("vehicle", 0, ["lead_stopped"]), ("vehicle", 90, []), ("static", 90, ["blocked_lane"])],
    ids=["a lead", "cross traffic", "a prop"],
)
def test_a_vehicle_that_stands_side_on_is_no_stopped_lead(kind, heading_deg, wanted):
    def upright(at):
        return {"actors": (Actor(1, kind, (34 - ego["places"][at].real, 0, 0), (2, 1, 1), radians(heading_deg), 0),)}

    ego = mover(0, STOPS)
    assert types(labels_of(ego, edit=upright)) == wanted


def test_a_stopped_lead_ends_when_it_drives_off_sideways():
    lead = mover(34, ramp((24, 0), (25, 1)), ramp((24, 0), (25, 90)))
    [label] = labels_of(mover(0, STOPS), {1: lead})
    assert (label.hazard_type, label.last_frame) == ("lead_stopped", 24)


def test_a_group_that_crosses_is_one_event_until_the_way_is_clear():
    group = {at + 1: mover(30 + at + (6 + at) * 1j, ramp((4, 0), (5, 1.6)), -90, "walker") for at in range(3)}
    [label] = labels_of(mover(0, STOPS), group)
    assert label.hazard_type == "crossing_pedestrian"
    assert label.last_frame > 20  # the ego stands from frame 18


def test_a_staged_group_is_labelled_until_its_last_walker_has_crossed():
    group = {1: WALKER, 2: mover(31 + 10j, ramp((4, 0), (5, 1.6)), -90, "walker"), 3: mover(32 + 6j, kind="walker")}
    [alone] = labels_of(mover(0, STOPS), {1: WALKER}, played("crossing_pedestrian", 4, 47, 1))
    [label] = labels_of(mover(0, STOPS), group, played("crossing_pedestrian", 4, 47, *group))
    assert (label.actor_id, label.last_frame) == (1, alone.last_frame + 10)  # 4 m more, at 1.6 m/s


def test_a_scenario_takes_in_what_the_rules_say_of_it():
    ego = mover(0, ramp((12, 8), (16, 0)))
    [label] = labels_of(
        ego,
        {1: mover(32 + 5j, ramp((4, 0), (5, 1.6)), -90, "walker")},
        played("crossing_pedestrian", 4, 47, 1),
        daytime="night",
    )
    assert label.cue == "staged:crossing_pedestrian"
    assert {"person_at_night", "hard_braking"} <= set(types(label.also))


def test_a_crashed_car_is_no_sample_of_a_stopped_lead():
    [label] = labels_of(mover(0, STOPS), {1: mover(34)}, played("blocked_lane", 2, 47, 1))
    assert (label.hazard_type, label.also) == ("blocked_lane", ())


def test_two_events_apart_keep_their_labels():
    walkers = {1: mover(20 + 3j, 1.6, -90, "walker"), 2: mover(66 + 17j, 1.6, -90, "walker")}
    assert [label.actor_id for label in labels_of(mover(0, 5), walkers)] == [1, 2]


@pytest.mark.parametrize(
    ("others", "more"),
    [({2: mover(10, STOPS)}, {}), ({}, {"light": ("red", 28)})],
    ids=["beyond the car ahead", "beyond a red light"],
)
def test_a_pedestrian_who_does_not_concern_the_ego_has_no_label(others, more):
    far = mover(40 + 6j, ramp((4, 0), (5, 1.6)), -90, "walker") if others else WALKER
    ego = mover(4, STOPS) if others else mover(0, STOPS)
    assert types(labels_of(ego, {1: far})) == ["crossing_pedestrian"]
    assert "crossing_pedestrian" not in types(labels_of(ego, {1: far} | others, **more))


def test_people_on_the_sidewalk_at_night_have_no_label():
    assert labels_of(mover(0, 8), {1: mover(30 + 4j, 1.2, 180, "walker")}, daytime="night") == ()


def test_a_rule_labels_nothing_that_no_camera_shows():
    assert labels_of(mover(0, STOPS), {1: WALKER | {"shown": 0.1}}) == ()
    [label] = labels_of(mover(0, STOPS), {1: WALKER | {"shown": 0.1}}, played("crossing_pedestrian", 4, 47, 1))
    assert label.hidden


@pytest.mark.parametrize(("heading_deg", "wanted"), [(-90, ["crossing_cyclist"]), (0, [])], ids=["across", "along"])
def test_a_cyclist_is_no_pedestrian(heading_deg, wanted):
    cyclist = mover(31 + 12j, 3, -90, "bicycle") if heading_deg else mover(22, 3, 0, "bicycle")
    assert types(labels_of(mover(0, STOPS), {1: cyclist})) == wanted


@pytest.mark.parametrize(
    ("heading_deg", "wanted"),
    [
        (-90, ["crossing_vehicle"]),
        (ramp((11, -90), (17, -180)), []),
        (ramp((10, -90), (16, 0)), []),
        (ramp((1, -180), (7, -90)), []),
    ],
    ids=["straight", "turns towards the ego", "turns into its lane", "has just turned"],
)
def test_only_a_car_that_goes_straight_is_a_crossing_vehicle(heading_deg, wanted):
    found = labels_of(mover(0, 4), {1: mover(27 + 20j, 7, heading_deg)})
    assert [each for each in types(found) if each == "crossing_vehicle"] == wanted


def test_a_crossing_vehicle_is_labelled_until_it_has_crossed():
    [label] = labels_of(mover(0, 4), {1: mover(27 + 20j, 7, -90)})
    assert label.track[0].actor.position[1] > 3
    assert label.track[-1].actor.position[1] < -1


def test_a_crossing_vehicle_that_the_ego_will_follow_is_labelled_until_it_has_passed_in_front():
    def turns_left(at):
        path = tuple((min(step, 27.0 - at), min(0.0, 27.0 - at - step)) for step in range(3, 43))
        return {"path": path} if at >= 11 else {}

    [label] = labels_of(mover(0, 4), {1: mover(27 + 20j, 7, -90)}, edit=turns_left)
    assert label.hazard_type == "crossing_vehicle"
    assert -4 < label.track[-1].actor.position[1] < 0


def test_a_car_that_has_left_before_the_ego_arrives_is_no_near_collision():
    [label] = labels_of(mover(0, 6), {1: mover(26 + 24j, 8, -90)})
    assert "near_collision" not in types(label.with_also())
    [label] = labels_of(mover(0, ramp((12, 8), (16, 0))), {1: mover(32.5)})
    assert "near_collision" in types(label.with_also())


@pytest.mark.parametrize(
    ("speeds", "car_at", "wanted"),
    [(ramp((8, 8), (15, 0)), 29.2, False), (ramp((8, 14), (14, 0)), 43.5, True)],
    ids=["a firm stop", "an emergency stop"],
)
def test_a_stop_that_leaves_2_m_is_a_near_collision_only_if_it_needed_hard_braking(speeds, car_at, wanted):
    [label] = labels_of(mover(0, speeds), {1: mover(car_at)})
    assert ("near_collision" in types(label.with_also())) == wanted


BRAKES = ramp((8, 9), (11, 4.5))
DABS = ramp((8, 9), (9, 7), (11, 7), (12, 4.5))


@pytest.mark.parametrize(
    ("speeds", "shown", "wanted"),
    [(BRAKES, 1.0, True), (DABS, 1.0, False), (BRAKES, 0.5, False)],
    ids=["in one go", "two dabs", "half hidden"],
)
def test_a_lead_brakes_hard_in_one_go_and_in_view(speeds, shown, wanted):
    ego = mover(0, ramp((12, 10), (22, 4.5)))
    labels = labels_of(ego, {1: mover(26, speeds, visibility=shown)})
    assert [each.first_frame for each in labels if each.hazard_type == "lead_braking"] == [8] * wanted


@pytest.mark.parametrize(
    ("speeds", "wanted"),
    [
        (ramp((8, 10), (13, 2)), [(8, 13)]),
        (ramp((8, 3.5), (10, 0)), []),
        (ramp((8, 10), (9, 8.5), (12, 10)), []),
    ],
    ids=["from speed", "from walking pace", "a dab"],
)
def test_hard_braking_needs_some_speed(speeds, wanted):
    assert [(each.first_frame, each.last_frame) for each in labels_of(mover(0, speeds))] == wanted


@pytest.mark.parametrize(
    ("headings", "wanted"),
    [(ramp((8, 0), (10, 18), (14, -18), (16, 0)), ["swerve"]), (ramp((8, 0), (18, 90)), [])],
    ids=["aside and back", "a bend"],
)
def test_a_swerve_comes_back(headings, wanted):
    assert types(labels_of(mover(0, 10, headings))) == wanted


S_BEND = ramp((8, 0), (10, 18), (14, -18), (16, 0))


@pytest.mark.parametrize(("path", "wanted"), [(((2.5, 0.3), (3.5, 0.5)), []), ((), ["swerve"])], ids=["lane", "bag"])
def test_following_an_s_bend_is_no_swerve(path, wanted):
    assert types(labels_of(mover(0, 10, S_BEND), edit=lambda _: {"path": path})) == wanted


@pytest.mark.parametrize(
    ("command", "next_command", "changed_route", "wanted"),
    [(5, 4, False, []), (4, 6, True, []), (4, 6, False, ["swerve"]), (4, 4, True, ["swerve"])],
    ids=["on command", "begun early", "still to come", "a detour"],
)
def test_a_lane_change_of_the_route_is_no_swerve(monkeypatch, command, next_command, changed_route, wanted):
    plan = SimpleNamespace(command=command, next_command=next_command, changed_route=changed_route)
    monkeypatch.setattr(RecordedDrive, "decisions", lambda _, frames: {frame.index: plan for frame in frames})
    assert types(labels_of(mover(0, 10, S_BEND))) == wanted


def test_a_students_braking_before_a_takeover_has_no_label():
    ego = mover(0, ramp((2, 10), (7, 2)))
    assert (types(labels_of(ego)), labels_of(ego, lead_in_frames=10)) == (["hard_braking"], ())


def test_slowing_for_a_light_mitigates_nothing():
    scene = mover(0, STOPS), {1: WALKER}, played("crossing_pedestrian", 4, 47, 1)
    [free], [held] = labels_of(*scene), labels_of(*scene, light=("red", 28))
    assert (free.mitigated, held.mitigated) == (True, False)
    assert "slowed for it from" in free.mitigation_evidence
    assert "but for a traffic light" in held.mitigation_evidence


@pytest.mark.parametrize(("cause", "mitigated"), [(7, True), (55, False)], ids=["the actor", "another"])
def test_the_cause_that_the_expert_names_decides(tmp_path, label, cause, mitigated):
    folder = write_scene(route_folder(tmp_path / "src", "x"), "cut_in")
    for frame in range(9, 20):
        measurement = read_json(path := folder / f"measurements/{frame:04}.json.gz")
        slower = measurement["speed"] - 0.3 * min(frame - 9, 19 - frame)
        write_json(path, measurement | {"speed": slower, "speed_reduced_by_obj_id": cause})
    label("auto", tmp_path / "src", "--out", tmp_path / "out", "--jobs", 1)
    assert exported(tmp_path / "out", "Town01_Rep0_x")["cut_in"]["mitigated"] == mitigated


@pytest.mark.parametrize(
    ("slow_from", "cause", "mitigated"),
    [(16, 1, True), (16, 55, False), (10, 1, False)],
    ids=["under way", "for another", "over by then"],
)
def test_braking_that_began_before_the_label_counts_from_its_start(monkeypatch, slow_from, cause, mitigated):
    plan = SimpleNamespace(changed_route=False, speed_reduced_by_obj_id=cause)
    monkeypatch.setattr(RecordedDrive, "decisions", lambda _, frames: {frame.index: plan for frame in frames})
    car = mover(34 + 3.5j, ramp((14, 0), (18, 4)), ramp((16, 0), (18, -30), (23, -30), (25, 0)))
    ego = mover(0, ramp((slow_from - 8, 7), (slow_from, 1)))
    [label] = labels_of(ego, {1: car}, played("cut_in", 4, 47, 1))
    assert (label.first_frame, label.mitigated) == (15, mitigated)
    assert ("slowed for it from 7.0 to 1.0 m/s" in label.mitigation_evidence) == mitigated


def test_an_obstacle_is_labelled_until_the_ego_has_steered_round_it():
    ego = mover(0, 6, ramp((6, 0), (10, -30), (14, 0), (28, 0), (32, 30), (36, 0)))
    [label] = labels_of(ego, {1: mover(32)}, played("blocked_lane", 4, 47, 1))
    assert (label.first_frame, label.last_frame, label.mitigated) == (4, 23, True)
    assert "steered round it" in label.mitigation_evidence


@pytest.mark.parametrize("junction", [False, True])
def test_a_turn_past_an_oncoming_car_is_not_steering_round_it(monkeypatch, junction):
    plan = SimpleNamespace(changed_route=True, speed_reduced_by_obj_id=None)
    monkeypatch.setattr(RecordedDrive, "decisions", lambda _, frames: {frame.index: plan for frame in frames})
    scene = mover(0, 6), {1: mover(40 - 3.5j, 6, 180)}, played("junction_flow", 2, 47, 1)
    [label] = labels_of(*scene, edit=lambda _: {"junction": junction})
    assert label.mitigated != junction


def test_a_blocked_lane_lasts_until_its_last_obstacle_but_not_for_the_oncoming_cars():
    ego = mover(0, 6, ramp((6, 0), (10, -30), (14, 0), (34, 0), (38, 30), (42, 0)))
    actors = {1: mover(32), 2: mover(44), 3: mover(58 + 5j), 4: mover(100 - 2j, 3, 180)}
    [label] = labels_of(ego, actors, played("blocked_lane", 4, 47, *actors))
    assert (label.actor_id, label.last_frame) == (1, 31)  # the ego is past the first in frame 23


@pytest.mark.parametrize(("speed", "count"), [(8, 0), (ramp((6, 8), (10, 6)), 1)], ids=["drives on", "slows"])
def test_a_staged_cyclist_who_crosses_behind_the_ego_needs_to_have_slowed_it(monkeypatch, speed, count):
    plan = SimpleNamespace(changed_route=False, speed_reduced_by_obj_id=1)
    monkeypatch.setattr(RecordedDrive, "decisions", lambda _, frames: {frame.index: plan for frame in frames})
    cyclist = {1: mover(28 + 11j, ramp((3, 0), (4, 1.7)), -90, "bicycle")}
    assert len(labels_of(mover(0, speed), cyclist, played("crossing_cyclist", 4, 47, 1))) == count


@pytest.mark.parametrize("ahead_m", [18, 35])
def test_a_staged_lead_is_pictured_while_it_brakes_unless_it_is_far_off_then(ahead_m):
    lead = {1: mover(ahead_m, ramp((6, 8), (12, 0)))}
    [label] = labels_of(mover(0, STOPS), lead, played("lead_braking", 4, 47, 1))
    assert (6 < label.key_frame < 12) == (ahead_m == 18)


def test_contact_is_never_mitigation():
    [label] = labels_of(mover(0, STOPS), {1: mover(29)}, played("lead_stopped", 2, 47, 1))
    assert "slowed for it" in label.mitigation_evidence
    assert not label.mitigated


def test_a_flow_is_one_label_on_a_car_that_shows():
    flow = {1: mover(32 - 2j, 10, -90)} | {at: mover(32 + 25j * at, 10, -90) for at in (2, 3, 4)}
    [label] = labels_of(mover(0, STOPS), flow, played("junction_flow", 4, 47, *flow))
    assert (label.hazard_type, label.hidden) == ("junction_flow", False)
    assert label.actor_id != 1
    assert label.box[0] < 0.5 < label.box[2]
    assert label.last_frame >= 40  # the last car's turn


def test_a_junction_flow_lasts_until_the_ego_has_crossed_behind_its_car():
    scene = mover(0, 4), {1: mover(24 + 20j, 10, -90)}, played("junction_flow", 2, 47, 1)
    [label] = labels_of(*scene, edit=lambda at: {"junction": 18 <= at <= 32 or at >= 42})
    assert label.key_frame < 18
    assert label.last_frame == 32


def test_a_flows_car_is_one_that_the_ego_meets_after_its_red():
    flow = {1: mover(32 + 50j, 10, -90), 2: mover(40 + 85j, 10, -90)}
    ego = mover(0, ramp((8, 8), (18, 0), (24, 0), (30, 4)))
    [label] = labels_of(ego, flow, played("junction_flow", 4, 47, *flow), light=("red", 28))
    assert label.actor_id == 2


@pytest.mark.parametrize(("car_at", "hidden"), [(34 + 38j, True), (34 + 52j, False)], ids=["gone", "still in view"])
@pytest.mark.parametrize("scenario_from", [4, 34])
def test_a_flows_label_has_no_frame_of_the_egos_red(scenario_from, car_at, hidden):
    """The car shows best while the ego waits."""
    ego = mover(0, ramp((8, 8), (18, 0), (26, 0), (32, 6)))
    scene = ego, {1: mover(car_at, 10, -90)}, played("junction_flow", scenario_from, 47, 1)
    [label] = labels_of(*scene, light=("red", 28), edit=lambda at: {"signal": "green"} if at >= 24 else {})
    assert (label.first_frame, label.hidden) == (24, hidden)
    assert label.key_frame >= 24


def test_a_flow_that_never_shows_keeps_the_scenarios_frames():
    [label] = labels_of(mover(0, 6), {1: mover(-20 - 1j, 6)}, played("merge", 17, 37, 1))
    assert (label.first_frame, label.last_frame, label.hidden) == (17, 37, True)


def test_pulling_away_at_green_is_not_waiting_for_the_flow(monkeypatch):
    def decisions(_, frames):
        causes = {frame.index: 51 if frame.signal == "red" else None for frame in frames}
        rest = {"changed_route": False, "light_hazard": False, "stop_sign_hazard": False}
        return {index: SimpleNamespace(speed_reduced_by_obj_id=cause, **rest) for index, cause in causes.items()}

    monkeypatch.setattr(RecordedDrive, "decisions", decisions)
    ego = mover(0, ramp((8, 8), (18, 0), (26, 0), (32, 6)))
    scene = ego, {1: mover(34 + 65j, 10, -90)}, played("junction_flow", 4, 47, 1)
    [label] = labels_of(*scene, light=("red", 28), edit=lambda at: {"signal": "green"} if at >= 24 else {})
    assert (label.first_frame, label.mitigated) == (24, False)


def test_a_flows_car_is_the_one_that_the_ego_crosses_close_to():
    """The first car is better in view, but it is gone 6 s before the ego gets there."""
    flow = {1: mover(22 + 12j, 10, -90), 2: mover(22 + 95j, 10, -90) | {"shown": 0.5}}
    ego = mover(0, ramp((0, 1), (34, 1), (38, 8)))
    [label] = labels_of(ego, flow, played("junction_flow", 0, 47, *flow))
    assert (label.actor_id, label.hidden) == (2, False)


def test_a_flows_car_is_not_one_that_shows_only_from_afar():
    """The ego turns left 4 s behind the first oncoming car, and 2.5 s before the second."""
    flow = {1: mover(32 - 3.5j, 14, 180), 2: mover(120 - 3.5j, 14, 180)}
    ego = mover(0, ramp((14, 0), (18, 6)), ramp((18, 0), (26, -90)))
    [label] = labels_of(ego, flow, played("junction_flow", 0, 47, *flow))
    assert label.actor_id == 1


def test_a_merge_lasts_from_the_first_car_in_view_until_the_ego_is_in_its_lane():
    ego = mover(0, 6, ramp((24, 0), (26, -25), (30, -25), (32, 0)))
    [label] = labels_of(ego, {1: mover(-20 - 3.5j, 11)}, played("merge", 2, 47, 1))
    assert label.track[0].actor.position[0] > -3  # it has drawn level
    assert 33 <= label.last_frame <= 36  # the ego is in its lane from frame 29


def test_a_runner_that_the_ego_follows_is_labelled_only_while_it_is_near():
    def turns_left(at):
        return {"path": tuple((min(step, 27.0 - at), min(0.0, 27.0 - at - step)) for step in range(3, 80))}

    runner = {1: mover(27 + 60j, 16, -90)}
    [label] = labels_of(mover(0, 4), runner, played("red_light_runner", 4, 47, 1), edit=turns_left)
    assert -20 < label.track[-1].actor.position[1] < -10


def test_debris_is_shown_before_the_ego_drives_over_it():
    [label] = labels_of(mover(0, 8), {1: mover(30, kind="static")}, played("control_loss", 14, 47, 1))
    assert label.first_frame <= label.key_frame < 13 < label.last_frame < 20
    assert label.box is not None


def test_debris_that_the_bonnet_hides_gives_way_to_a_patch_that_shows():
    patches = {1: mover(5, kind="static"), 2: mover(70, kind="static")}
    [label] = labels_of(mover(0, 8), patches, played("control_loss", 2, 47, *patches))
    assert (label.actor_id, label.hidden) == (2, False)
    assert label.first_frame < 30 < label.last_frame
    [label] = labels_of(mover(0, 8), {1: patches[1]}, played("control_loss", 2, 47, 1))
    assert label.hidden


def test_a_light_is_labelled_until_the_ego_is_over_its_line():
    [label] = labels_of(mover(0, 8), {}, played("traffic_light", 2, 47), light=("green", 40))
    assert (label.first_frame, label.key_frame, label.last_frame) == (2, 14, 19)


def test_a_lights_label_does_not_run_on_to_the_next_light():
    scene = mover(0, 8), {}, played("traffic_light", 2, 47)
    next_light = {at: {"signal": "red", "signal_m": 72.0 - 2 * at} for at in range(20, 36)}
    [label] = labels_of(*scene, light=("green", 40), edit=lambda at: next_light.get(at, {}))
    assert (label.first_frame, label.key_frame, label.last_frame) == (2, 14, 19)


def with_pole(monkeypatch, pole, green_until=47):
    """For an ego at 8 m/s, and a line at x = 40."""

    def lights(_, index):
        line = {"position": (40.0 - 2 * index, 0, 0), "extent": (1, 1, 1), "yaw": 0}
        foot = (pole.real - 2 * index, pole.imag, 0) if index < 20 else None
        state = "Green" if index <= green_until else "Red"
        return [BoxLabel(kind="traffic_light", id=9, state=state, pole=foot, **line)]

    monkeypatch.setattr(RecordedDrive, "lights", lights)


@pytest.mark.parametrize(
    ("pole", "green_until", "wanted"),
    [(42 + 3j, 47, (18, 19)), (70 + 3j, 47, (31, 31)), (70 + 3j, 24, (24, 24))],
    ids=["at the line", "across the junction", "and it changes"],
)
def test_a_lights_key_frame_is_near_the_light_itself(monkeypatch, pole, green_until, wanted):
    with_pole(monkeypatch, pole, green_until)
    [label] = labels_of(mover(0, 8), {}, played("traffic_light", 2, 47), light=("green", 40))
    assert (label.key_frame, label.last_frame) == wanted
    assert not label.hidden


def test_a_light_that_is_never_in_the_picture_keeps_its_label_as_hidden(monkeypatch):
    with_pole(monkeypatch, 42 + 70j)
    [label] = labels_of(mover(0, 8), {}, played("traffic_light", 2, 47), light=("green", 40))
    assert (label.last_frame, label.hidden) == (19, True)


def test_a_stop_at_a_staged_light_is_not_said_to_be_no_measure():
    [label] = labels_of(mover(0, ramp((8, 8), (16, 0))), {}, played("traffic_light", 2, 47), light=("red", 30))
    assert not label.mitigated
    assert "not judged" in label.mitigation_evidence


def test_a_cut_in_from_behind_is_labelled_from_when_it_is_ahead_until_it_is_in_line():
    car = mover(-6 + 3.5j, 12, ramp((14, 0), (16, -17), (18, -17), (20, 0)))
    [label] = labels_of(mover(0, 8), {1: car}, played("cut_in", 0, 47, 1))
    assert (label.first_frame, label.last_frame) == (7, 18)


def test_an_emergency_vehicle_from_behind_is_labelled_until_it_has_overtaken():
    [label] = labels_of(mover(0, 6), {1: mover(-25 - 3.5j, 12)}, played("emergency_vehicle", 0, 47, 1))
    assert (label.first_frame, label.last_frame, label.hidden) == (0, 37, False)


def test_yielding_to_an_emergency_vehicle_is_not_steering_round_it():
    ego = mover(0, 6, ramp((2, 0), (5, 30), (8, 0)))
    [label] = labels_of(ego, {1: mover(-25 - 1j, 12)}, played("emergency_vehicle", 0, 47, 1))
    assert label.mitigated
    assert label.mitigation_evidence.startswith("The ego moved aside for it.")


@pytest.mark.parametrize(
    "family", ["oncoming_in_lane", "merge", "crossing_cyclist", "parking_exit", "red_light_runner"]
)
@pytest.mark.parametrize("outcome", [True, False])
def test_a_family_is_labelled_if_and_only_if_it_played(family, outcome):
    scenario = ScenarioOutcome("Scripted", outcome, 4, 30, actors=(1,), family=family)
    assert types(labels_of(mover(0, 5), {1: mover(60 - 2.4j, 5, 180)}, scenario)) == [family] * outcome


@pytest.mark.parametrize(("family", "count"), [("parking_exit", 1), ("control_loss", 1), ("cut_in", 0)])
def test_only_an_h2_scenario_has_a_label_if_the_boxes_lack_its_actor(family, count):
    labels = labels_of(mover(0, 5), {}, played(family, 4, 30, 1))
    assert [(each.first_frame, each.last_frame, each.actor_id) for each in labels] == [(4, 30, None)] * count


def test_a_family_of_the_users_own_has_a_cue(tmp_path):
    hazard = '{id = "H3-ANI-01", type = "deer", trigger_condition = "A deer.", cues = ["staged:other"]}'
    (tmp_path / "own.toml").write_text(f"version = 1\nhazards = [{hazard}]")
    own = catalogue.load(tmp_path / "own.toml")
    assert types(labels_of(mover(0, STOPS), {1: WALKER}, played("animals", 4, 47, 1), hazards=own)) == ["deer"]
