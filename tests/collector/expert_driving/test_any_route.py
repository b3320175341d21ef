"""The expert drives random routes among random actors."""

from support.expert_scenes import BEACONS, town
from support.scripted_world import AMBULANCE, BICYCLE, CAR, VAN, WALKER, Actor, ScriptedWorld

from collector.navigation.course import RUN_OUT_M
from routestore.routes import Generated, Route


def test_it_drives_a_random_route_among_random_actors_and_beyond_its_end_without_an_error(rng):
    """The actors go straight on through everything, so only the decisions are judged."""
    planned = town().plan(Route("Town90", (), generated=Generated(rng.randrange(10**6), rng.choice([8, 30, 120]))))
    actors = []
    for _ in range(rng.randint(0, 12)):
        at = rng.randrange(len(planned.points))
        heading = planned.headings[at] * rng.choice([1, 1, -1, 1j, -1j])
        place = planned.points[at] + planned.headings[at] * complex(rng.uniform(-15, 5), rng.uniform(-5, 5))
        type_id = rng.choice([CAR, CAR, VAN, AMBULANCE, BICYCLE, WALKER, "static.prop.trafficwarning"])
        speed = 0 if type_id.startswith("static") else rng.choice([0, 0.2, 2, 9])
        actors.append(Actor(type_id, place, heading, speed, hand_brake=not speed, lamps=rng.choice([0, BEACONS])))
    world = ScriptedWorld(town(), planned.points[[0, planned.end]], actors, limit=rng.uniform(5, 30))
    for decision in world.drive(15, beyond_m=RUN_OUT_M + 1).decisions:
        assert -1 <= decision.steer <= 1
        assert 0 <= decision.throttle <= 1
        assert 0 <= decision.brake <= 1
        assert 0 <= decision.target_speed < 30
