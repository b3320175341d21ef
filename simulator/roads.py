"""A town's lanes as arrays, and the height of the ground. The `carla` wheel evaluates the OpenDRIVE geometry."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from xml.etree import ElementTree

import carla
import numpy as np

from simulator.errors import RefusedError
from simulator.geometry import Array, SparseGrid
from simulator.wire import Label, Record

STEP_M, JUNCTION_STEP_M = 3.0, 1.5
PAVED = (
    "driving",
    "shoulder",
    "median",
    "parking",
    "bidirectional",
    "biking",
    "stop",
    "entry",
    "exit",
    "onRamp",
    "offRamp",
)
SPAWN_GAP_M, SPAWN_HEIGHT_M = 18.0, 0.3


@dataclass(frozen=True)
class Lane:
    """One lane of one section, sampled in its direction of travel. Points and directions are complex numbers."""

    id: int
    kind: str
    centre: Array
    forward: Array
    z: Array
    width: Array
    middle: carla.Waypoint

    def edge(self, side: int, beyond: Array | float = 0.0) -> Array:
        """Points `beyond` metres outside the right (1) or the left (-1) edge."""
        return np.asarray(self.centre + self.forward * 1j * side * (self.width / 2 + beyond))

    @cached_property
    def along(self) -> Array:
        return np.append(0.0, np.abs(np.diff(self.centre)).cumsum())

    @cached_property
    def curvature(self) -> Array:
        """1/m from each sample to the next; positive to the right."""
        turn = np.angle(self.forward[1:] / self.forward[:-1]) / np.maximum(np.diff(self.along), 1e-3)
        return np.append(turn, turn[-1])


@dataclass(frozen=True)
class Section:
    """Lanes that run side by side, with the same number of samples, in rising order of id."""

    in_junction: bool
    lanes: list[Lane]


class Roads:
    """Raises `RefusedError` for text that is not a usable OpenDRIVE map."""

    def __init__(self, name: str, opendrive: str) -> None:
        try:
            root = ElementTree.fromstring(opendrive)
            self.map = carla.Map(name, opendrive)
            self.sections = [section for road in root.iterfind("road") for section in self._sections(road)]
        except (ElementTree.ParseError, RuntimeError, KeyError, ValueError, IndexError) as error:
            raise RefusedError(f"{name} is not valid OpenDRIVE: {error}") from error
        self.driving = [lane for section in self.sections for lane in section.lanes if lane.kind == "driving"]
        if not self.driving:
            raise RefusedError(f"{name} has no driving lane")
        members = {
            controller.get("id"): list(dict.fromkeys(control.get("signalId", "") for control in controller))
            for controller in root.iterfind("controller")
        }
        self.light_cycles = [
            [members.get(controller.get("id"), []) for controller in junction.iterfind("controller")]
            for junction in root.iterfind("junction")
        ]
        """For each junction, the ids of the signals that have green together, in turn."""
        self.ground = Ground([lane for section in self.sections for lane in section.lanes])

    def _sections(self, road: ElementTree.Element) -> Iterator[Section]:
        number, in_junction = int(road.attrib["id"]), road.get("junction", "-1") != "-1"
        elements = road.findall("lanes/laneSection")
        bounds = [*(float(element.attrib["s"]) for element in elements), float(road.attrib["length"])]
        for element, start, end in zip(elements, bounds, bounds[1:], strict=False):
            if end - start < 0.02:
                continue
            steps = math.ceil((end - start) / (JUNCTION_STEP_M if in_junction else STEP_M))
            stations = [start + 0.002 + (end - start - 0.004) * step / steps for step in range(steps + 1)]
            kinds = {int(lane.attrib["id"]): lane.get("type", "none") for lane in element.iterfind("*/lane")}
            lanes = [
                self._lane(number, lane, kind, stations)
                for lane, kind in sorted(kinds.items())
                if lane and kind in (*PAVED, "sidewalk")
            ]
            if lanes:
                yield Section(in_junction, lanes)

    def _lane(self, road: int, lane: int, kind: str, stations: list[float]) -> Lane:
        waypoints = [self.map.get_waypoint_xodr(road, lane, s) for s in (stations if lane < 0 else stations[::-1])]
        rows = []
        for waypoint in waypoints:
            if waypoint is None:
                raise ValueError(f"lane {lane} of road {road} cannot be followed")
            transform = waypoint.transform
            at = transform.location
            rows.append((at.x, at.y, at.z, transform.rotation.yaw, waypoint.lane_width))
        x, y, z, yaw, width = np.array(rows).T
        return Lane(lane, kind, x + 1j * y, np.exp(1j * np.radians(yaw)), z, width, waypoints[len(waypoints) // 2])

    def label_at(self, point: list[float]) -> Label:
        """What the ground is at a point."""
        at = carla.Location(*point)
        waypoint = self.map.get_waypoint(at, project_to_road=False, lane_type=carla.LaneType.Any)
        if waypoint is None:
            return Label.TERRAIN
        return Label.SIDEWALK if waypoint.lane_type == carla.LaneType.Sidewalk else Label.ROAD

    @cached_property
    def spawn_points(self) -> list[Record]:
        """Transforms on the lanes between junctions, above the ground as CARLA's are."""
        points = []
        for lane in (lane for lane in self.driving if not lane.middle.is_junction):
            for i in lane.along.searchsorted(np.arange(6, lane.along[-1] - 10, SPAWN_GAP_M)):
                if lane.width[i] > 2.5:
                    at = [lane.centre[i].real, lane.centre[i].imag, lane.z[i] + SPAWN_HEIGHT_M]
                    points.append([[float(value) for value in at], [0.0, float(np.angle(lane.forward[i], True)), 0.0]])
        return points


class Ground:
    """Level terrain, and the roads that rise above it: two at most over any point."""

    def __init__(self, lanes: list[Lane]) -> None:
        z = np.concatenate([lane.z for lane in lanes])
        self.terrain_z = float(z.min())
        self.is_level = bool(z.max() - self.terrain_z < 0.01)
        if self.is_level:
            return
        lanes = [lane for lane in lanes if lane.z.max() > self.terrain_z + 0.01]
        self._z = np.concatenate([lane.z for lane in lanes])
        self._centre = np.concatenate([lane.centre for lane in lanes])
        self._rise = np.concatenate([_gradient(lane) for lane in lanes])
        forward = np.concatenate([lane.forward for lane in lanes])
        spread = (np.arange(-1.5, 2, 1.0)[:, None] + 1j * np.arange(-2.4, 2.5, 1.2)).ravel()
        layers = []
        for order in (np.argsort(self._z), np.argsort(-self._z)):
            points = self._centre[order, None] + forward[order, None] * spread
            layers.append(SparseGrid(2.0, points.ravel(), order.repeat(len(spread))))
        self._layers = layers

    def under(self, points: Array, z: Array | float) -> tuple[Array, Array]:
        """Height and gradient (as a complex number) of the highest surface at each point that is not well over `z`."""
        height, rise = np.full(points.shape, self.terrain_z), np.zeros(points.shape, complex)
        for layer in () if self.is_level else self._layers:
            sample = layer.at(points)
            gradient = self._rise[sample]
            surface = self._z[sample] + ((points - self._centre[sample]) * gradient.conj()).real
            found = (sample >= 0) & (surface < z + 1.5)
            height, rise = np.where(found, surface, height), np.where(found, gradient, rise)
        return height, rise


def _gradient(lane: Lane) -> Array:
    slope = np.diff(lane.z) / np.maximum(np.diff(lane.along), 0.05)
    return np.asarray(np.append(slope, slope[-1]) * lane.forward)
