"""Drives one route after another on one server."""

import random
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

import carla
from msgspec.structs import replace

from collector.agents.agent_drive import AgentDrive
from collector.agents.agent_process import AgentProcess
from collector.capture import mounting
from collector.capture.evidence_recorder import EvidenceRecorder
from collector.capture.measurements import Measurer, cause_ids
from collector.capture.rig import AdvanceTick, RigRecorder
from collector.capture.route_label import RouteRelabeller
from collector.expert import interface
from collector.expert.builtin import Expert
from collector.expert.interface import ExpertClass, Task
from collector.expert.user_expert import UserExpert
from collector.first_contact import FirstContact
from collector.navigation.planner import UnplannableError
from collector.navigation.signals import RouteSignals
from collector.navigation.stop_lines import TownSignals
from collector.pilots import AgentPilot, ExpertPilot, Pilot
from collector.scenarios import registry
from collector.scenarios.choosing import ScenarioChooser
from collector.scenarios.layout import RoadLayout
from collector.scenarios.manager import ScenarioManager
from collector.settings import CollectorSettings, DriveSettings
from collector.takeovers.pilot import TakeoverPilot
from collector.takeovers.students import AgentStudent, SteeringDisturbances
from collector.traffic.background import BackgroundTraffic
from collector.traffic.light_timing import CrossGreenShortener
from collector.traffic.orders import Orders
from collector.world import versions
from collector.world.actors import ActorTracker
from collector.world.camera_view import CameraView, cones_of
from collector.world.scene import SceneBuilder
from collector.world.town import Town
from collector.world.weather import RouteWeather
from routestore import rig_file
from routestore.errors import InputError
from routestore.frames.labels import Measurement
from routestore.frames.rig import Rig, Shift
from routestore.messages import DrivePhase
from routestore.records import Drive
from routestore.routes import Generated, Route

Progress = Callable[[DrivePhase, int], None]

_LIGHT_TIMING_TICKS = 20
_CHECK_ROUTE_M = 60.0
_HEADLIGHTS = carla.VehicleLightState(carla.VehicleLightState.Position | carla.VehicleLightState.LowBeam)


class FrameRecorder(Protocol):
    """What the drive needs of a RigRecorder."""

    @property
    def augmentation(self) -> tuple[float, float]: ...
    def warm_up(self, tick: AdvanceTick) -> carla.WorldSnapshot: ...
    def before_tick(self, snapshot: carla.WorldSnapshot) -> None: ...
    def save(
        self, snapshot: carla.WorldSnapshot, measurement: Measurement, affecting: set[int], causes: set[int]
    ) -> None: ...
    def relabel(self, index: int, measurement: Measurement) -> None: ...
    def finish(self, snapshot: carla.WorldSnapshot, tick: AdvanceTick) -> int: ...


RigClass = Callable[[carla.World, ActorTracker, TownSignals, CollectorSettings, Path, random.Random], FrameRecorder]


class _RepeatableProgress:
    """The wait for an agent has its own limit. Meanwhile the watchdog must not blame the simulator."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._last: tuple[DrivePhase, int] = "loading", 0

    def __call__(self, phase: DrivePhase, frames: int) -> None:
        self._last = phase, frames
        self._progress(phase, frames)

    def repeat(self) -> None:
        self._progress(*self._last)


class Driver:
    """Nothing is cleaned up after an error, so the process should then end.

    Only after UnplannableError can it go on, because that leaves the world as it was.
    """

    def __init__(
        self,
        client: carla.Client,
        tm_port: int,
        settings: DriveSettings,
        rig: RigClass | None = None,
        first_contact: Path | None = None,
        warn: Callable[[str], None] = print,
    ) -> None:
        """`first_contact` is the file for the results of the first-contact check. Without it, the check is skipped."""
        self._client, self._tm_port, self._settings, self._rig = client, tm_port, settings, rig
        self._sensor_rig = settings.rig or rig_file.load(settings.collector.sensors)
        self.last_rig: Rig | None = None  # as it was mounted on the last drive
        self._expert: ExpertClass = Expert
        if name := settings.collector.expert:
            self._expert = partial(UserExpert, name, interface.load(name), client)
        server_version = client.get_server_version()
        waits = settings.collector.wait_for_pictures or versions.numbers_pictures_late(server_version)
        self._rig_settings = replace(settings.collector, wait_for_pictures=waits)
        self._first_contact: FirstContact | None = None
        if first_contact and settings.collector.first_contact:
            self._first_contact = FirstContact(
                first_contact, self._rig_settings, self._sensor_rig, server_version, warn
            )
        self._types = registry.load(settings.hazards.types)
        self.town: Town | None = None
        self._chooser: ScenarioChooser | None = None
        self.scenarios: ScenarioManager | None = None  # of the latest drive
        self._agent_process = AgentProcess(settings) if settings.collector.agent else None

    @property
    def agent_pid(self) -> int | None:
        """Of the agent's process, which is kept from one route to the next."""
        return self._agent_process.pid if self._agent_process else None

    def check_server(self, routes: list[Route]) -> None:
        """Records a first-contact check on the first route that can be planned, or else in the server's own town."""
        if self._first_contact is None:
            return
        loaded = self._client.get_world().get_map().name.rpartition("/")[2]
        for route in (*routes, Route(loaded, (), generated=Generated(0, _CHECK_ROUTE_M))):
            town = self._enter(route.town)
            with suppress(UnplannableError):
                self._first_contact.check(town, town.planner.plan(route), lambda: None)
                return

    def drive(self, route: Route, seed: int, out: Path, progress: Progress) -> Drive:
        """Writes frames and evidence into `out`. `seed` decides the traffic and the shift of the second camera."""
        with ExitStack() as cleanup:
            return self._drive(route, seed, out, _RepeatableProgress(progress), cleanup)

    def _drive(self, route: Route, seed: int, out: Path, progress: _RepeatableProgress, cleanup: ExitStack) -> Drive:
        progress("loading", 0)
        town = self._enter(route.town)
        assert self._chooser
        resolved = self._chooser.resolve(route, lambda: progress("preparing", 0))
        course = resolved.course
        scored_path = course.poses()

        progress("preparing", 0)
        if self._first_contact:
            self._first_contact.require(town, course, lambda: progress("preparing", 0), out)
        settings, rng = self._settings, random.Random(seed)
        town.manager.set_random_device_seed(rng.getrandbits(31))
        ego = town.spawn_ego(course)
        weather = RouteWeather(town.world, route.weather)
        town.ticker.advance()  # a large map loads the ground and the signals around the ego
        weather.read_back()
        if weather.needs_headlights:
            ego.set_light_state(_HEADLIGHTS)
        signals = RouteSignals(town.signals, course)
        layout = RoadLayout(course, town.planner.roads, signals)
        view, orders = CameraView(town.world, cones_of(self._sensor_rig)), Orders()
        scenarios = self.scenarios = ScenarioManager(
            town, layout, self._types, resolved.scenarios, view, orders, rng, headlights=weather.needs_headlights
        )
        traffic = BackgroundTraffic(town, course, settings.traffic, view, orders, rng)
        # It notes the town's own times, so it comes before a scenario holds any light.
        light_timing = CrossGreenShortener(signals, settings.traffic.cross_green_s)
        light_timing.follow(course.points.item(0))
        scenarios.open(ego, traffic.adopt)
        traffic.spawn()
        town.settle(ego, lambda: progress("preparing", 0))
        warm_up_tick: AdvanceTick = scenarios.warm_up_tick
        agent = None
        if self._agent_process:
            self._agent_process.on_wait = progress.repeat
            agent = AgentDrive(self._agent_process, settings, town, ego, course, out.name)
            warm_up_tick = agent.warm_up(warm_up_tick)

        actors = ActorTracker(town.world, ego)
        rig = self._mount_rig(town, actors, out, rng)
        recorder = EvidenceRecorder(town.world, town.map, actors, town.signals, scored_path, out)
        task = Task(town.world, ego, course, signals, town.planner.roads, town.scenery)
        pilot = self._pilot(task, agent, recorder, seed, cleanup)
        scenes = SceneBuilder(actors, course, town.speed_limits.along(course))
        measurer = Measurer(course, signals, rig.augmentation)
        relabeller = RouteRelabeller(course.points, rig.relabel)
        snapshot = rig.warm_up(warm_up_tick)
        ends_early = settings.collector.end_early and not settings.evaluation

        while True:
            scene = scenes.build(snapshot)
            view.follow(scene.ego)
            decision, control = pilot.step(scene)
            commands = scenarios.tick(scene, recorder)
            commands.append(carla.command.ApplyVehicleControl(scene.ego.id, scenarios.disturb(scene, control)))
            recorder.tick(snapshot)
            relabeller.follow(scene, decision.line)
            if scene.tick % self._sensor_rig.ticks_per_frame == 0:
                measurement = measurer.measure(scene, decision)
                rig.save(snapshot, measurement, measurer.affecting(scene, decision), cause_ids(decision))
                relabeller.add(scene, measurement)
                weather.follow(100 * scene.station / course.end)
            if scene.tick % _LIGHT_TIMING_TICKS == 0:
                light_timing.follow(scene.ego.box.centre)
            progress("driving", scene.tick // self._sensor_rig.ticks_per_frame + 1)
            if recorder.ended or (recorder.has_fault and ends_early) or (agent and agent.failure):
                break
            commands += town.sleeping.wake(snapshot, chain([scene.ego.id], traffic.vehicle_ids))
            commands += traffic.tick(scene)
            actors.ego.commanded = control
            rig.before_tick(snapshot)
            snapshot = town.ticker.advance(commands)

        progress("cleaning", scene.tick // self._sensor_rig.ticks_per_frame + 1)
        cleanup.close()  # while the ego still exists
        outcomes = scenarios.finish(self._sensor_rig.ticks_per_frame)
        light_timing.finish()
        town.ticker.rest()
        if agent:
            agent.finish()
        recorder.finish()
        relabeller.finish()
        frames = rig.finish(snapshot, town.ticker.advance_and_rest)
        town.remove([ego.id, *traffic.ids, *scenarios.ids])
        return Drive(
            frames=frames,
            weather=weather.reported,
            vehicles=traffic.most_vehicles,
            scenarios=(*outcomes, *resolved.left_out),
            drawn=() if route.scenarios else resolved.scenarios,
            no_room=resolved.no_room,
            agent_failure=agent.failure if agent else None,
            takeovers=pilot.finish() if isinstance(pilot, TakeoverPilot) else None,
        )

    def _pilot(
        self, task: Task, agent: AgentDrive | None, recorder: EvidenceRecorder, seed: int, cleanup: ExitStack
    ) -> Pilot:
        settings = self._settings
        if agent and settings.evaluation:
            return AgentPilot(agent)
        if agent and (failure := agent.failure):  # it would fail to set up on every other route too
            raise InputError(f"collector.agent cannot be set up: {failure.message}.\n{failure.traceback}".rstrip())
        expert = self._expert(task)
        if isinstance(expert, UserExpert):
            cleanup.push(expert.close)
        if settings.evaluation or not settings.collector.has_student:
            return ExpertPilot(expert)
        student = AgentStudent(agent) if agent else SteeringDisturbances(seed)
        return TakeoverPilot(expert, student, task.course.points, recorder)

    def _mount_rig(self, town: Town, actors: ActorTracker, out: Path, rng: random.Random) -> FrameRecorder:
        rig = mounting.on_vehicle(self._sensor_rig, actors.ego, is_default_vehicle=not self._settings.collector.vehicle)
        make = self._rig or partial(RigRecorder, rig=rig, scenery=town.scenery)
        recorder = make(town.world, actors, town.signals, self._rig_settings, out, rng)
        self.last_rig = rig.shifted(Shift(*recorder.augmentation))
        return recorder

    def _enter(self, name: str) -> Town:
        if self.town is None or self.town.name != name:
            if self.town is not None:
                self.town.leave()
            self.town = self._chooser = self.scenarios = None  # two large maps need not be in memory at once
            self.town = Town(self._client, self._tm_port, name, self._settings.collector.vehicle)
            self._chooser = ScenarioChooser(self.town.planner, self._types, self._settings.hazards, self.town.scenery)
        return self.town
