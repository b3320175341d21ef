"""Traffic lights, stop and yield signs, and speed limits, placed from the OpenDRIVE signals as CARLA places them."""

import cmath
import math
from dataclasses import dataclass, field

import carla
import numpy as np

from simulator import shapes
from simulator.geometry import Array, SparseGrid, Z, flat
from simulator.roads import Roads
from simulator.shapes import COLOUR, METAL, PART_COLUMNS, part
from simulator.wire import ACTOR_STATE, GREEN, RED, YELLOW, Label

LIGHT, STOP = "traffic.traffic_light", "traffic.stop"
TYPES = {"1000001": LIGHT, "206": STOP, "205": "traffic.yield", "274": "traffic.speed_limit"}
SETBACK_M, TRIGGER_HALF_M = 3.0, 1.5
TIMES_S = (10.0, 3.0, 2.0)
STAGES = (GREEN, YELLOW, RED)
HEAD_Z, LAMP_REACH_M = 3.2, 110.0
MOUNT_M = 30.0
"""A sensor is no further than this from its vehicle."""
MAX_LANE_ID, MAX_STEPS_BACK = 50, 2000
"""Files mark a signal as valid for all lanes with huge ids, and a road in a junction can be a ring."""
LAMP_COLOURS = np.array([(40, 40, 255), (30, 210, 255), (90, 255, 40), (30, 30, 30), (30, 30, 30)])
LAMP_RISE = np.array([0.38, 0, -0.38, 0, 0])
PLATES = {STOP: (35, 35, 200), "traffic.yield": (60, 200, 240)}


@dataclass(frozen=True)
class Sign:
    """A signal. Its x axis lies across the lanes that it governs, as does its trigger volume."""

    type_id: str
    sign_id: str
    at: complex
    z: float
    heading: float
    """Of the traffic that it faces, in radians."""
    gates: list[tuple[complex, complex, float]]
    """Centre, direction and width of each lane, where a vehicle comes under the signal."""
    limit_kmh: float

    @property
    def pose(self) -> list[float]:
        return [self.at.real, self.at.imag, self.z, 0.0, (math.degrees(self.heading) + 270) % 360 - 180, 0.0]

    @property
    def trigger(self) -> list[float]:
        """A box in the signal's own frame."""
        local = [(centre - self.at) / cmath.rect(1, self.heading + math.pi / 2) for centre, _, _ in self.gates]
        low, high = min(p.real for p in local), max(p.real for p in local)
        half = (high - low) / 2 + 0.42 * self.gates[0][2]
        return [(low + high) / 2, sum(p.imag for p in local) / len(local), 1.0, half, TRIGGER_HALF_M, 1.0, 0.0]

    @property
    def label(self) -> Label:
        return Label.TRAFFIC_LIGHT if self.type_id == LIGHT else Label.TRAFFIC_SIGN

    def parts(self) -> Array:
        """Its pole, then its head or plate."""
        if self.type_id == LIGHT:
            top, head = HEAD_Z - 0.6, part((0, 0, HEAD_Z), (0.15, 0.24, 0.6), (28, 32, 30), self.label, 110)
        else:
            colour = PLATES.get(self.type_id, (235, 235, 235))
            top, head = 2.1, part((0, 0, 2.45), (0.01, 0.35, 0.35), colour, self.label, 70)
        pole = part((0, 0, top / 2), (0.06, 0.06, top / 2), METAL, Label.POLE, 70)
        return shapes.placed(np.array([pole, head]), self.at, self.z, self.heading)


def find_signs(roads: Roads) -> list[Sign]:
    """Every signal that governs a driving lane, lights first."""
    signs = []
    for code, type_id in TYPES.items():
        marks, gates = {}, dict[str, dict[tuple[int, int], carla.Waypoint]]()
        for mark in roads.map.get_all_landmarks_of_type(code):
            for first, last in mark.get_lane_validities():
                for lane in range(max(min(first, last), -MAX_LANE_ID), min(max(first, last), MAX_LANE_ID) + 1):
                    gate = _gate(roads.map, mark, lane)
                    if gate and math.isfinite(gate.transform.location.x + mark.transform.location.x):
                        marks[mark.id] = mark
                        gates.setdefault(mark.id, {})[gate.road_id, gate.lane_id] = gate
        signs += [_sign(type_id, marks[key], list(gates[key].values())) for key in sorted(marks)]
    return signs


def _gate(town: carla.Map, mark: carla.Landmark, lane: int) -> carla.Waypoint | None:
    waypoint = town.get_waypoint_xodr(mark.road_id, lane, mark.s) if lane else None
    if waypoint is None or waypoint.lane_type != carla.LaneType.Driving:
        return None
    if mark.type == "274":
        return waypoint
    entry = waypoint
    for _ in range(MAX_STEPS_BACK):
        if not entry.is_junction or entry.road_id != waypoint.road_id or len(before := entry.previous(0.25)) != 1:
            break
        entry = before[0]
    start = waypoint if entry.is_junction else entry
    return next(iter(start.previous(SETBACK_M)), start)


def _sign(type_id: str, mark: carla.Landmark, waypoints: list[carla.Waypoint]) -> Sign:
    waypoints.sort(key=lambda waypoint: waypoint.is_junction)
    poses = [(waypoint.transform, waypoint.lane_width) for waypoint in waypoints]
    gates = [(complex(t.location.x, t.location.y), cmath.rect(1, math.radians(t.rotation.yaw)), w) for t, w in poses]
    centre, forward, _ = gates[0]
    gates = [gate for gate in gates if (gate[1] / forward).real > 0.7 and abs(((gate[0] - centre) / forward).real) < 6]
    limit = float(mark.value) if mark.type == "274" else 0.0
    at = mark.transform.location
    name = f"{type_id}.{limit:.0f}" if limit else type_id
    return Sign(name, mark.id, complex(at.x, at.y), poses[0][0].location.z, cmath.phase(forward), gates, limit)


def trigger_grid(signs: list[Sign], *, of_stop_signs: bool = False) -> SparseGrid:
    """The index of the light or speed limit whose trigger covers a point, or else that of the stop sign."""
    patch = (np.linspace(-TRIGGER_HALF_M + 0.2, TRIGGER_HALF_M - 0.2, 9)[:, None], np.linspace(-0.36, 0.36, 11))
    points, owners = [np.zeros(0, complex)], [np.zeros(0, int)]
    for index, sign in enumerate(signs):
        is_wanted = sign.type_id == STOP if of_stop_signs else sign.type_id == LIGHT or sign.limit_kmh
        if not is_wanted:
            continue
        for centre, forward, width in sign.gates:
            points.append((centre + forward * (patch[0] + 1j * width * patch[1])).ravel())
            owners.append(np.full(len(points[-1]), index))
    return SparseGrid(0.5, np.concatenate(points), np.concatenate(owners))


@dataclass
class Cycle:
    """One junction's lights. Each set in turn shows green, yellow and red, while the others stay red."""

    sets: list[list[int]]
    number: int
    turn: int = 0
    stage: int = 0
    times_s: list[list[float]] = field(default_factory=list)

    @property
    def lights(self) -> list[int]:
        return [light for together in self.sets for light in together]


class Signals:
    """The signals of one episode, by index. Their actor ids count up from `first_id`."""

    def __init__(self, signs: list[Sign], light_cycles: list[list[list[str]]], first_id: int) -> None:
        self.signs, self.first_id, self.frozen = signs, first_id, False
        self.states = np.zeros(len(signs), ACTOR_STATE)
        for index, (sign, state) in enumerate(zip(signs, self.states, strict=True)):
            state["id"], state["state"], state["pose"] = first_id + index, 1, sign.pose
            state["sign_id"] = sign.sign_id.encode()
        self.phases, self._elapsed = self.states["phase"], self.states["elapsed"]
        self.limits_kmh = np.array([sign.limit_kmh for sign in signs])
        free = {sign.sign_id: index for index, sign in enumerate(signs) if sign.type_id == LIGHT}
        self._lamps = np.array([_lamp(signs[index]) for index in free.values()]).reshape(-1, PART_COLUMNS)
        groups = [[[free.pop(key) for key in keys if key in free] for keys in cycle] for cycle in light_cycles]
        groups += [[[index]] for index in free.values()]
        self.cycles = [Cycle(list(filter(None, sets)), number) for number, sets in enumerate(filter(any, groups))]
        # By cycle, so that a tick costs the same however many junctions there are.
        self._lasted_s, self._lasts_s = np.zeros((2, len(self.cycles)))
        self._timed_by = np.full(len(signs), -1)
        """For each light whose turn it is, the number of its cycle."""
        self.cycle_of = {light: cycle for cycle in self.cycles for light in cycle.lights}
        for cycle in self.cycles:
            cycle.times_s = [list(TIMES_S) for _ in cycle.sets]
            self.states["times"][cycle.lights] = TIMES_S
            self.states["pole"][cycle.lights] = range(len(cycle.lights))
            self.reset(cycle)

    def reset(self, cycle: Cycle) -> None:
        self.phases[cycle.lights] = RED
        self._begin(cycle, 0, 0)

    def _begin(self, cycle: Cycle, turn: int, stage: int) -> None:
        cycle.turn, cycle.stage = turn, stage
        self._lasted_s[cycle.number], self._lasts_s[cycle.number] = 0, cycle.times_s[turn][stage]
        self._elapsed[cycle.lights], self._timed_by[cycle.lights] = 0, -1
        self.phases[cycle.sets[turn]], self._timed_by[cycle.sets[turn]] = STAGES[stage], cycle.number

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        self.states["frozen"][list(self.cycle_of)] = frozen

    def set_time(self, light: int, stage: int, seconds: float) -> None:
        cycle = self.cycle_of[light]
        for together, times in zip(cycle.sets, cycle.times_s, strict=True):
            if light in together:
                times[stage] = seconds
                self.states["times"][together] = times
        self._lasts_s[cycle.number] = cycle.times_s[cycle.turn][cycle.stage]

    def advance(self, dt: float) -> None:
        """A state that a client forced on a light lasts until that light's next change."""
        if self.frozen:
            return
        self._lasted_s += dt
        for number in np.flatnonzero(self._lasted_s > self._lasts_s).tolist():
            cycle = self.cycles[number]
            stage = (cycle.stage + 1) % len(STAGES)
            self._begin(cycle, (cycle.turn + (stage == 0)) % len(cycle.sets), stage)
        timed = np.flatnonzero(self._timed_by >= 0)
        self._elapsed[timed] = self._lasted_s[self._timed_by[timed]]

    def lamps(self, around: complex) -> Array:
        """A part for the lit lamp of each light that is in reach from a vehicle there."""
        near = np.flatnonzero(np.abs(flat(self._lamps) - around) < LAMP_REACH_M + MOUNT_M)
        lamps, phases = self._lamps[near], self.phases[near]
        lamps[:, Z] += LAMP_RISE[phases]
        lamps[:, COLOUR] = LAMP_COLOURS[phases]
        return lamps


def _lamp(light: Sign) -> Array:
    lamp = part((-0.15, 0, HEAD_Z), (0, 0.17, 0.17), (0, 0, 0), Label.TRAFFIC_LIGHT, LAMP_REACH_M, 1)
    return np.asarray(shapes.placed(np.array([lamp]), light.at, light.z, light.heading)[0])
