"""One town on the server, set up for collection. It keeps what the routes in that town share."""

from collections.abc import Callable
from functools import cached_property

import carla

from collector.geometry import transform
from collector.navigation.course import Course
from collector.navigation.planner import Planner, UnplannableError
from collector.navigation.speed_limits import SpeedLimits
from collector.navigation.stop_lines import TownSignals
from collector.world import client_cache, versions
from collector.world.moving_off import SleepingVehicles, first_gear
from collector.world.scenery import Scenery
from collector.world.threads import ThreadWatcher
from collector.world.ticker import Ticker
from routestore.frames.clock import TICK_S

_LARGE_MAP_REACH_M = 650.0  # tiles and actors are awake this far around the hero, as on the leaderboard
_DROPS_M = (0.15, 0.5, 1.0)  # a road's mesh can lie above its OpenDRIVE description
# A large map has no ground until its hero is there, so nothing refuses a spawn that is too low.
_EGO_DROPS_M = _DROPS_M[1:]
_WALKER_MIDDLE_M = 1.0  # a walker's origin is not at its feet
_LEADING_GAP_M = 3.0
_MAX_SETTLING_TICKS = 60
_SETTLED_MPS = 0.05


class Town:
    """Loading always starts a new episode, which clears away whatever an earlier collector left."""

    def __init__(self, client: carla.Client, tm_port: int, name: str, vehicle: str = "") -> None:
        """`vehicle` is the ego's blueprint, if it is not the usual one."""
        self.name, self.client, self.tm_port, self._vehicle = name, client, tm_port, vehicle
        client_cache.clear()
        client.set_files_base_folder(str(client_cache.folder()))
        # A client parses its first map twice, once for the Traffic Manager. Let that be the server's small default map.
        client.get_world().get_map()
        self.world: carla.World = client.load_world(name)
        settings = self.world.get_settings()
        settings.synchronous_mode, settings.fixed_delta_seconds = True, TICK_S
        settings.deterministic_ragdolls, settings.spectator_as_ego = True, False
        settings.tile_stream_distance = settings.actor_active_distance = _LARGE_MAP_REACH_M
        self.world.apply_settings(settings)
        self.world.tick()
        self.map: carla.Map = self.world.get_map()
        self.planner = Planner(self.map)
        self.signals = TownSignals(self.world, self.map)
        self.library: carla.BlueprintLibrary = self.world.get_blueprint_library()
        self.cars = versions.car_blueprints(self.library)
        self.walkers = sorted(self.library.filter("walker.pedestrian.*"), key=lambda blueprint: blueprint.id)
        manager_threads = ThreadWatcher()
        with manager_threads.adopting():
            self.manager: carla.TrafficManager = client.get_trafficmanager(tm_port)
        client_cache.clear()
        self.manager.set_synchronous_mode(True)
        self.manager.set_global_distance_to_leading_vehicle(_LEADING_GAP_M)
        self.ticker = Ticker(client, self.world, self.manager, manager_threads)
        self.sleeping = SleepingVehicles(self.world, self.library)

    @cached_property
    def scenery(self) -> Scenery:
        return Scenery(self.world, self.map)

    @cached_property
    def speed_limits(self) -> SpeedLimits:
        return SpeedLimits(self.planner.roads)

    @cached_property
    def spawn_points(self) -> list[carla.Transform]:
        return list(self.map.get_spawn_points())

    def spawn(
        self,
        blueprint: carla.ActorBlueprint,
        position: complex,
        z: float,
        heading: complex,
        drops_m: tuple[float, ...] = _DROPS_M,
    ) -> carla.Actor | None:
        """Spawns it as low as the server allows, so that it lands soon. None if the place is taken.

        A vehicle is braked and put in gear, and must be left so for a tick.
        """
        z += _WALKER_MIDDLE_M if blueprint.id.startswith("walker.") else 0.0
        attempts = (self.world.try_spawn_actor(blueprint, transform(position, z + drop, heading)) for drop in drops_m)
        actor = next((actor for actor in attempts if actor is not None), None)
        if isinstance(actor, carla.Vehicle):
            actor.apply_control(first_gear())
        return actor

    def try_spawn_ego(self, course: Course, station: int) -> carla.Vehicle | None:
        blueprint = versions.ego_blueprint(self.library, self._vehicle)
        blueprint.set_attribute("role_name", "hero")  # large maps load their tiles around it
        position, heading = course.points.item(station), course.headings.item(station)
        return self.spawn(blueprint, position, course.z.item(station), heading, _EGO_DROPS_M)

    def spawn_ego(self, course: Course) -> carla.Vehicle:
        ego = self.try_spawn_ego(course, 0)
        if ego is None:
            start = course.points.item(0)
            raise UnplannableError(
                f"something stands on its start (x={start.real:.1f}, y={start.imag:.1f}); move that point"
            )
        return ego

    def settle(self, ego: carla.Vehicle, on_tick: Callable[[], None]) -> None:
        """Ticks until the ego has landed and stopped bouncing."""
        calm = 0
        for _ in range(_MAX_SETTLING_TICKS):
            calm = calm + 1 if self.ticker.advance().find(ego.id).get_velocity().length() < _SETTLED_MPS else 0
            on_tick()
            if calm == 2:
                return

    def remove(self, actor_ids: list[int]) -> None:
        self.ticker.rest()
        self.client.apply_batch_sync([carla.command.DestroyActor(actor_id) for actor_id in actor_ids])

    def leave(self) -> None:
        """Shuts the Traffic Manager down, since loading a town can hang while one runs."""
        self.ticker.advance()  # so that the manager's last steps do not meet actors that were removed
        self.ticker.close()
        self.manager.set_synchronous_mode(False)  # a synchronous manager can miss the call to shut down
        self.manager.shut_down()
