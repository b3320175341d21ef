"""Brings scenarios' actors into the world and takes them out again, both only where no camera shows it."""

import random
from collections.abc import Callable
from dataclasses import replace

import carla

from collector.geometry import facing, flat, half_spans, transform
from collector.scenarios.actors import StagedActor
from collector.scenarios.blueprints import Blueprints
from collector.scenarios.movers import USUAL_MPS2, Surroundings
from collector.scenarios.places import Place
from collector.world.camera_view import CAR, LORRY, PERSON, CameraView, Size
from collector.world.scene import Scene
from collector.world.town import Town

# Lidar, labels and the expert look all round, so nothing comes or goes this near, whatever the cameras show.
ALL_ROUND_M = 60.0
_RETRY_STEPS_M = (0.0, 0.4, 0.8, 1.2, 1.6, 2.0)  # along the road, as on the leaderboard
_ROADSIDE_STEPS_M = (3.0, 4.0, 5.0, 6.0, 7.0, 8.0)  # it takes a van's length to get clear of a lamp post
_PROP_LIFTS_M = (0.0, 0.1, 0.3)
_AGAINST_LANE_COS = -0.5
_HIDDEN_GAP_M = 0.5
_TIDY_EVERY_TICKS = 10
_HAND_OVER_MARGIN_MPS = 1.0


def _size(staged: StagedActor) -> Size:
    name = staged.actor.type_id if staged.actor else staged.names[0]
    if name.startswith("walker") or "cone" in name:
        return PERSON
    return LORRY if any(word in name for word in ("emergency", "truck", "ambulance")) else CAR


class Spawner:
    """For one drive. It also moves the actors, since many outlast their scenario."""

    def __init__(self, town: Town, view: CameraView, rng: random.Random, *, headlights: bool) -> None:
        self.view = view
        self.present: list[StagedActor] = []
        self.adopt: Callable[[carla.Actor], None] | None = None  # hands a vehicle to the background traffic
        self._town, self._rng, self._headlights = town, rng, headlights
        self._blueprints = Blueprints(town)

    def sight_m(self, staged: StagedActor) -> float:
        return self.view.sight_m(_size(staged))

    def is_unseen(self, staged: StagedActor) -> bool:
        return self.view.is_unseen(staged.position, staged.place.z, _size(staged))

    def spawn(self, staged: StagedActor, *, exactly: bool = False) -> bool:
        """The caller has checked that it goes unseen. Unless `exactly`, a taken place is moved along the road."""
        blueprint = self._blueprints.choose(staged.names, self._rng)
        if blueprint is None:
            staged.problem = f"the server has no {staged.names[0]}"
            return False
        along = facing(staged.place.waypoint.transform.rotation)
        if (staged.place.heading / along).real < _AGAINST_LANE_COS:
            along = -along
        if staged.hidden_by is not None:
            if staged.hidden_by.actor is None:
                staged.problem = staged.hidden_by.problem
                return False
            along *= 1 if ((staged.place.position - staged.hidden_by.place.position) / along).real > 0 else -1
            staged.place = _beyond(staged.hidden_by, staged.place, along)
        steps_m: tuple[float, ...] = (0.0,) if exactly else _RETRY_STEPS_M
        if not exactly and staged.hidden_by is None and staged.place.is_roadside:
            steps_m += _ROADSIDE_STEPS_M
        for step_m in steps_m:
            place = replace(staged.place, position=staged.place.position + step_m * along)
            if step_m and not self.view.is_unseen(place.position, place.z, _size(staged)):
                break
            if (actor := self._try_spawn(blueprint, place)) is not None:
                staged.actor, staged.place, staged.position = actor, place, place.position
                staged.has_headlights, staged.problem = self._headlights, ""
                self.present.append(staged)
                return True
        staged.problem = f"something stood in the place of its {blueprint.id}"
        return False

    def _try_spawn(self, blueprint: carla.ActorBlueprint, place: Place) -> carla.Actor | None:
        world = self._town.world
        if not blueprint.id.startswith("static."):
            return self._town.spawn(blueprint, place.position, place.z, place.heading)
        # A prop does not fall, and OpenDRIVE does not say how high a kerb is.
        ground = world.ground_projection(carla.Location(place.position.real, place.position.imag, place.z + 0.5), 1.0)
        z = place.z if ground is None else ground.location.z
        for lift_m in _PROP_LIFTS_M:
            prop = world.try_spawn_actor(blueprint, transform(place.position, z + lift_m, place.heading))
            if prop is not None:
                prop.set_simulate_physics(False)
                return prop
        return None

    def tick(self, scene: Scene) -> list[object]:
        if scene.tick % _TIDY_EVERY_TICKS == 0:
            self._tidy(scene)
        around = Surroundings(scene)
        return [command for staged in self.present for command in staged.commands(around)]

    def _tidy(self, scene: Scene) -> None:
        gone = []
        for staged in [each for each in self.present if each.is_done]:
            assert staged.actor is not None
            body = staged.body(scene)
            is_leaving = body is not None and staged.joins_traffic
            if is_leaving and staged.mover is not None and not staged.mover.is_forcing_its_way:
                # The Traffic Manager would brake too late for a car that is too fast.
                staged.mover.speed, staged.mover.acceleration_mps2 = scene.speed_limit, USUAL_MPS2
            if abs(staged.position - scene.ego.box.centre) > ALL_ROUND_M and self.is_unseen(staged):
                gone.append(staged.actor.id)
            elif is_leaving and self.adopt and self._can_hand_over(staged, scene):
                self.adopt(staged.actor)
            else:
                continue
            staged.actor = None
            self.present.remove(staged)
        if gone:
            self._town.remove(gone)

    def _can_hand_over(self, staged: StagedActor, scene: Scene) -> bool:
        """Once it has slowed to the limit, and is outside any junction."""
        mover = staged.mover
        if mover is None or mover.at_m is None or mover.is_near_path_end:
            return True
        if mover.is_forcing_its_way:
            return False
        here = carla.Location(staged.position.real, staged.position.imag, mover.path.height(mover.at_m))
        is_slow = (mover.set_mps or 0.0) < scene.speed_limit + _HAND_OVER_MARGIN_MPS
        return is_slow and not self._town.map.get_waypoint(here).is_junction


def _beyond(blocker: StagedActor, place: Place, along: complex) -> Place:
    """Just past the far end of the blocker, whose size is known only once it has been spawned."""
    assert blocker.actor is not None
    box, heading = blocker.actor.bounding_box, blocker.place.heading
    middle = blocker.place.position + flat(box.location) * heading
    reach_m = half_spans(flat(box.extent), heading / along).real + _HIDDEN_GAP_M
    return replace(place, position=place.position + along * (reach_m - ((place.position - middle) / along).real))
