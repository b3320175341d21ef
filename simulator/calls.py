"""CARLA's remote calls. Each method of `Calls` without a leading underscore answers the call of its name."""

import math
import sys
from collections.abc import Callable

import numpy as np

from simulator import blueprints, bodies, traffic_map
from simulator.engine import Engine
from simulator.errors import RefusedError
from simulator.geometry import YAW, Pose, flat, ray_entries
from simulator.network import STATE_STREAM
from simulator.physics import physics_control
from simulator.shapes import LABEL
from simulator.weather import Weather
from simulator.wire import Label, Record, box_record
from simulator.world import World

SPAWN = 0
BATCH_COMMANDS = {
    1: "destroy_actor", 2: "apply_control_to_vehicle", 4: "apply_control_to_walker", 5: "apply_physics_control",
    6: "set_actor_transform", 8: "set_actor_target_velocity", 9: "set_actor_target_angular_velocity",
    14: "set_actor_simulate_physics", 15: "set_actor_enable_gravity", 16: "set_actor_autopilot",
    18: "set_vehicle_light_state", 19: "set_actor_location", 21: "set_traffic_light_state",
}  # fmt: skip
FURTHEST_M = 1e6
RAY_STEP_M, RAY_STEPS = 0.5, 4000


def _pose(transform: Record) -> Pose:
    pose = [float(value) for value in (*transform[0], *transform[1])]
    if len(pose) != 6 or not all(abs(value) < FURTHEST_M for value in pose):
        raise RefusedError(f"not a place in the world: {pose}")
    return pose


class Calls:
    """A method that is declared to return None has no value on the wire."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._managers: dict[int, str] = {}

    @property
    def _world(self) -> World:
        return self._engine.world

    # The server and the episode

    def version(self) -> str:
        return self._engine.settings.reported_version or self._engine.version

    def tick_cue(self) -> int:
        self._engine.cues += 1
        return self._engine.frame + self._engine.cues

    def get_episode_info(self) -> Record:
        return [self._world.episode, [self._engine.network.token(STATE_STREAM)]]

    def get_sensor_token(self, stream: int) -> Record:
        self._engine.network.expect(stream)
        return [self._engine.network.token(stream)]

    def get_episode_settings(self) -> Record:
        return self._engine.episode_settings

    def set_episode_settings(self, settings: Record) -> int:
        self._engine.episode_settings = settings
        return self._engine.frame

    def get_available_maps(self) -> list[str]:
        return [f"/Game/Carla/Maps/{name}" for name in self._engine.towns]

    def load_new_episode(self, name: str, reset_settings: bool, layers: int) -> None:
        self._engine.load(name.rpartition("/")[2] or self._world.town.name, reset_settings=reset_settings)

    def copy_opendrive_to_file(self, opendrive: str, parameters: Record) -> None:
        self._engine.generated_opendrive = opendrive

    def get_map_info(self) -> Record:
        return [f"Carla/Maps/{self._world.town.name}", self._world.town.roads.spawn_points]

    def get_map_data(self) -> str:
        return self._world.town.opendrive

    def get_required_files(self, folder: str) -> Record:
        return [traffic_map.file_name(self._world.town)] if folder == "TM" else []

    def request_file(self, name: str) -> bytes:
        return traffic_map.content(self._world.town) if name == traffic_map.file_name(self._world.town) else b""

    def is_weather_enabled(self) -> bool:
        return self._engine.settings.profile != "ue5"

    def get_weather_parameters(self) -> Weather:
        return self._world.weather

    def set_weather_parameters(self, weather: Record) -> None:
        if self.is_weather_enabled():
            self._world.weather = Weather(*np.nan_to_num(weather).tolist())

    def query_lights_state(self, client: str) -> Record:
        return []

    def _ignore(self, *arguments: object) -> None:
        """Accepted, with no effect here."""

    update_lights_state = update_day_night_cycle = load_map_layer = unload_map_layer = draw_debug_shape = _ignore

    # Actors

    def get_actor_definitions(self) -> list[Record]:
        return blueprints.definitions(self._engine.blueprints, self._engine.version)

    def get_spectator(self) -> Record:
        return self._world.spectator.record()

    def get_actors_by_id(self, ids: list[int]) -> list[Record]:
        return [self._world.actors[actor_id].record() for actor_id in ids if actor_id in self._world.actors]

    def get_actor_bounding_box(self, actor_id: int) -> Record:
        actor = self._world.actor(actor_id)
        return box_record([0.0] * 7 if self._world.is_dormant(actor) else actor.box, actor_id)

    def spawn_actor(self, description: Record, transform: Record) -> Record:
        return self.spawn_actor_with_parent(description, transform, 0)

    def spawn_actor_with_parent(self, description: Record, transform: Record, parent: int, *mounting: object) -> Record:
        return self._engine.spawn(description, _pose(transform), parent).record()

    def destroy_actor(self, actor_id: int) -> bool:
        self._engine.destroy(actor_id)
        return True

    def set_actor_transform(self, actor_id: int, transform: Record) -> None:
        self._world.place(self._world.actor(actor_id), _pose(transform))

    def set_actor_location(self, actor_id: int, location: Record) -> None:
        self.set_actor_transform(actor_id, [location, self._world.pose(self._world.actor(actor_id))[3:]])

    def _set(self, actor_id: int, row: int, *values: float) -> None:
        if not math.isfinite(sum(values)):
            raise RefusedError(f"not a finite number in {values}")
        self._world.bodies.table[row : row + len(values), self._world.column(actor_id)] = values

    def set_actor_target_velocity(self, actor_id: int, velocity: Record) -> None:
        yaw = math.radians(self._world.pose(self._world.actor(actor_id))[4])
        self._set(actor_id, bodies.SPEED, velocity[0] * math.cos(yaw) + velocity[1] * math.sin(yaw))

    def enable_actor_constant_velocity(self, actor_id: int, velocity: Record) -> None:
        self._set(actor_id, bodies.HELD_SPEED, velocity[0])

    def disable_actor_constant_velocity(self, actor_id: int) -> None:
        self._world.bodies.table[bodies.HELD_SPEED, self._world.column(actor_id)] = math.nan

    def set_actor_simulate_physics(self, actor_id: int, enabled: bool) -> None:
        """Props have no mass here, and stay where they are put."""
        has_mass = self._world.bodies.table[bodies.MASS, self._world.column(actor_id)] > 0
        self._set(actor_id, bodies.PHYSICS, enabled and has_mass)

    def set_actor_enable_gravity(self, actor_id: int, enabled: bool) -> None:
        self._set(actor_id, bodies.GRAVITY, enabled)

    def set_actor_collisions(self, actor_id: int, enabled: bool) -> None:
        self._set(actor_id, bodies.SOLID, enabled)

    def _ignore_for(self, actor_id: int, *arguments: object) -> None:
        """Accepted for an actor that exists, with no effect here."""
        self._world.actor(actor_id)

    set_actor_autopilot = set_actor_target_angular_velocity = apply_physics_control = _ignore_for

    def open_vehicle_door(self, actor_id: int, door: int) -> None:
        self._world.move_door(self._world.actor(actor_id), door, to_open=True)

    def close_vehicle_door(self, actor_id: int, door: int) -> None:
        self._world.move_door(self._world.actor(actor_id), door, to_open=False)

    def apply_control_to_vehicle(self, actor_id: int, control: Record) -> None:
        world = self._engine.world
        world.column(actor_id)

        def apply() -> None:
            if actor_id in world.bodies.column:
                world.bodies.table[bodies.THROTTLE : bodies.WALK_X, world.bodies.column[actor_id]] = control

        self._engine.control(apply)

    def apply_control_to_walker(self, actor_id: int, control: Record) -> None:
        self._set(actor_id, bodies.WALK_X, *control[0], control[1])

    def get_physics_control(self, actor_id: int) -> Record:
        actor = self._world.actor(actor_id)
        return physics_control(self._engine.blueprints[actor.type_id], self._world.pose(actor), self._engine.version)

    def set_vehicle_light_state(self, actor_id: int, state: Record | int) -> None:
        """A batch gives the bare mask."""
        self._set(actor_id, bodies.LAMPS, state if isinstance(state, int) else state[0])

    def get_vehicle_light_state(self, actor_id: int) -> Record:
        return [int(self._world.bodies.table[bodies.LAMPS, self._world.column(actor_id)])]

    def get_vehicle_light_states(self) -> list[Record]:
        table = self._world.bodies.table
        states: list[Record] = table[[bodies.ID, bodies.LAMPS]].T[table[bodies.IS_VEHICLE] > 0].astype(int).tolist()
        return states

    def apply_batch(self, commands: list[Record], do_tick: bool) -> list[Record]:
        replies: list[Record] = []
        for ((index, fields),) in commands:
            try:
                replies.append([[1, self._command(index, fields)]])
            except RefusedError as error:
                replies.append([[0, [str(error)]]])
        self._engine.cues += do_tick
        return replies

    def _command(self, index: int, fields: Record) -> int:
        if index == SPAWN:
            description, transform, parent, *_, follow_ups = fields
            actor_id = self._engine.spawn(description, _pose(transform), parent[1] if parent[0] else 0).id
            self.apply_batch([[[kind, [actor_id, *rest]]] for ((kind, (_, *rest)),) in follow_ups], False)
            return actor_id
        if index not in BATCH_COMMANDS:
            raise RefusedError(f"the stand-in does not have batch command {index}")
        getattr(self, BATCH_COMMANDS[index])(*fields)
        return int(fields[0])

    # The register of Traffic Managers, which run in the clients

    def is_traffic_manager_running(self, port: int) -> bool:
        return port in self._managers

    def get_traffic_manager_running(self, port: int) -> Record:
        return ["127.0.0.1", port] if port in self._managers else ["", 0]

    def add_traffic_manager_running(self, address: Record) -> bool:
        is_new = address[1] not in self._managers
        self._managers[address[1]] = address[0]
        return is_new

    def destroy_traffic_manager(self, port: int) -> bool:
        return self._managers.pop(port, None) is not None

    # Traffic lights

    def _light(self, actor_id: int) -> int:
        index = self._world.actor(actor_id).id - self._world.signals.first_id
        if index not in self._world.signals.cycle_of:
            raise RefusedError(f"Actor is not a traffic light. Actor Id: {actor_id}")
        return index

    def set_traffic_light_state(self, actor_id: int, state: int) -> None:
        self._world.signals.phases[self._light(actor_id)] = state

    def _set_light_time(self, actor_id: int, stage: int, seconds: float) -> None:
        light = self._light(actor_id)
        if not self._world.is_dormant(self._world.actor(actor_id)):
            self._world.signals.set_time(light, stage, seconds)

    def set_traffic_light_green_time(self, actor_id: int, seconds: float) -> None:
        self._set_light_time(actor_id, 0, seconds)

    def set_traffic_light_yellow_time(self, actor_id: int, seconds: float) -> None:
        self._set_light_time(actor_id, 1, seconds)

    def set_traffic_light_red_time(self, actor_id: int, seconds: float) -> None:
        self._set_light_time(actor_id, 2, seconds)

    def freeze_traffic_light(self, actor_id: int, frozen: bool) -> None:
        """As in CARLA, this freezes them all."""
        self._light(actor_id)
        self._world.signals.freeze(frozen)

    def freeze_all_traffic_lights(self, frozen: bool) -> None:
        self._world.signals.freeze(frozen)

    def reset_traffic_light_group(self, actor_id: int) -> None:
        self._world.signals.reset(self._world.signals.cycle_of[self._light(actor_id)])

    def reset_all_traffic_lights(self) -> None:
        for cycle in self._world.signals.cycles:
            self._world.signals.reset(cycle)

    def get_group_traffic_lights(self, actor_id: int) -> list[int]:
        signals = self._world.signals
        if self._world.is_dormant(self._world.actor(actor_id)):
            return []
        return [signals.first_id + light for light in signals.cycle_of[self._light(actor_id)].lights]

    def get_light_boxes(self, actor_id: int) -> list[Record]:
        return [box_record(self._world.signals.signs[self._light(actor_id)].parts()[1].tolist())]

    # Scenery

    def get_environment_objects(self, label: int) -> list[Record]:
        """What lies in a large map's tiles is never registered."""
        objects = [] if self._world.large_map else self._world.town.scenery.objects
        return [
            [
                [box[:3], [0.0, math.degrees(box[YAW]), 0.0]],
                box_record(box),
                2**32 + n,
                f"SM_{tag.name.title()}_{n}",
                tag,
            ]
            for n, (tag, box) in enumerate(objects)
            if label in (tag, Label.ANY)
        ]

    def get_all_level_BBs(self, label: int) -> list[Record]:  # noqa: N802
        """As in CARLA, the boxes of actors are among them, and none has an id."""
        world = self._world
        actors = zip(map(world.actor, world.bodies.column), bodies.boxes(world.bodies.table).tolist(), strict=True)
        objects = [
            *world.loaded_scenery(),
            *((actor.label, box) for actor, box in actors if not world.is_dormant(actor)),
        ]
        return [box_record(box) for tag, box in objects if label in (tag, Label.ANY)]

    def cast_ray(self, start: Record, end: Record) -> list[Record]:
        """As in CARLA, the ends are taken to count from a large map's moving origin."""
        shift = self._world.origin.real, self._world.origin.imag, 0.0
        return self._hits(np.add(start, shift).tolist(), np.add(end, shift).tolist())

    def _hits(self, start: Record, end: Record) -> list[Record]:
        """Points and labels of all that the segment meets, nearest first."""
        origin, step, town = np.array(start, float), np.subtract(end, start), self._world.town
        scenery = town.scenery.parts_along(complex(*start[:2]), complex(*end[:2]))
        parts = np.vstack([scenery, self._world.moving_parts(complex(*start[:2]))])
        shares = ray_entries(parts, origin, step)
        hits = [(shares[i], int(parts[i, LABEL])) for i in np.flatnonzero(shares <= 1)]
        samples = np.linspace(0, 1, min(int(np.linalg.norm(step) / RAY_STEP_M) + 2, RAY_STEPS))
        path = origin + samples[:, None] * step
        above = path[:, 2] - town.roads.ground.under(flat(path), path[:, 2])[0]
        for i in np.flatnonzero((above[:-1] > 0) & (above[1:] <= 0))[:1]:
            share = samples[i] + samples[1] * above[i] / (above[i] - above[i + 1])
            hits.append((share, town.roads.label_at((origin + share * step).tolist())))
        return [[(origin + share * step).tolist(), label] for share, label in sorted(hits)]

    def project_point(self, start: Record, direction: Record, reach: float) -> Record:
        step = np.array(direction) * reach / (np.linalg.norm(direction) or 1)
        hits = self._hits(start, (start + step).tolist())
        return [bool(hits), hits[0] if hits else [[0.0, 0.0, 0.0], 0]]


class Dispatcher:
    """Wraps each answer as the client expects it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, calls = engine, Calls(engine)
        self._methods = {name: getattr(calls, name) for name in vars(Calls) if not name.startswith("_")}

    def __call__(self, name: str, arguments: Record, reply: Callable[[str | None, object], None]) -> None:
        if self._engine.faults.active("mute"):
            return
        if name not in self._methods:
            reply(f"the stand-in does not have the call '{name}'", None)
            return
        method = self._methods[name]
        has_value = method.__annotations__["return"] is not None
        try:
            value = method(*arguments)
        except RefusedError as error:
            reply(None, [[0 if has_value else True, [str(error)]]])
        except (TypeError, ValueError, LookupError) as error:
            print(f"{name}: {error!r}", file=sys.stderr, flush=True)
            reply(f"bad arguments for '{name}': {error!r}", None)
        else:
            if name == "apply_batch":
                reply(None, value)
            else:
                reply(None, [[1, value]] if has_value else [[False]])
        self._engine.run_cues()
