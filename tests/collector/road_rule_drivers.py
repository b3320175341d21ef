"""Drivers for test_road_rules.py. Most set up a situation, and leave the driving to the built-in expert.

Each adds one line to log.jsonl beside this file, with the facts of every saved frame.
"""

import cmath
import json
from dataclasses import replace
from pathlib import Path

import carla
import numpy as np

import routewarden
from routestore.frames.clock import TICKS_PER_FRAME, TICKS_PER_SECOND

LANE_M = 3.5


class Watched:
    """The ego starts in the lane next to the centre line, on a straight road."""

    def __init__(self, task):
        self.task, self.log = task, []
        self.expert = routewarden.Expert(task)

    def direct(self, scene):
        """Changes the world, and returns facts for the log."""
        return {}

    def decide(self, scene):
        return self.expert.step(scene)

    def step(self, scene):
        facts = self.direct(scene)
        if scene.tick % TICKS_PER_FRAME == 0:
            course, box, station = self.task.course, scene.ego.box, round(scene.station)
            left_m = -((box.centre - course.points[station]) / course.headings[station]).imag
            self.log.append(facts | {"over_centre_line_m": left_m + box.half_size.imag - LANE_M / 2})
        return self.decide(scene)

    def close(self):
        with Path(__file__).with_name("log.jsonl").open("a") as file:
            print(json.dumps(self.log), file=file)


class LightChange(Watched):
    """The light is green until a stop takes `braking_mps2`. It then shows `colour` for a while, and is green again."""

    colour, braking_mps2 = carla.TrafficLightState.Yellow, 0.0
    SECONDS = 10

    def __init__(self, task):
        super().__init__(task)
        [self.light] = task.signals.lights
        self.changed_at = None
        task.world.freeze_all_traffic_lights(True)
        self.light.actor.set_state(carla.TrafficLightState.Green)

    def direct(self, scene):
        to_line_m = self.light.station - scene.station - scene.ego.box.half_size.real
        if self.changed_at is None and to_line_m < scene.ego.speed**2 / (2 * self.braking_mps2):
            self.changed_at = scene.tick
            self.light.actor.set_state(self.colour)
        elif self.changed_at is not None and scene.tick == self.changed_at + self.SECONDS * TICKS_PER_SECOND:
            self.light.actor.set_state(carla.TrafficLightState.Green)
        shown = "Green" if scene.tick == 0 else str(self.light.actor.state)
        return {"light": shown, "bumper_to_line_m": to_line_m}


class EarlyYellow(LightChange):
    braking_mps2 = 1.5


class LateYellow(LightChange):
    """There would be time to drive through, but a stop is still not harsh."""

    braking_mps2 = 2.8


class Red(LightChange):
    colour, braking_mps2 = carla.TrafficLightState.Red, 2.0


class Oncoming(Watched):
    """A column of cars, too dense to pass between, keeps its speed in the oncoming lane whatever the ego does."""

    speed, count, first_at_m = 0.0, 0, 0.0
    GAP_S = 3.0

    def __init__(self, task):
        super().__init__(task)
        blueprint = task.world.get_blueprint_library().find("vehicle.audi.tt")
        start = task.course.points[0]
        self.cars = []
        for number in range(self.count):
            place = carla.Location(
                start.real + self.first_at_m + number * self.GAP_S * self.speed, start.imag - LANE_M, 0.2
            )
            self.cars.append(task.world.spawn_actor(blueprint, carla.Transform(place, carla.Rotation(yaw=180))))

    def direct(self, scene):
        for car in self.cars:
            car.set_target_velocity(carla.Vector3D(-self.speed, 0, 0))
        xs = [scene.snapshot.find(car.id).get_transform().location.x for car in self.cars]
        return {"oncoming_ahead": sum(x > scene.ego.box.centre.real for x in xs)}


class SlowOncoming(Oncoming):
    """They are already beside the obstacle when the ego gets there."""

    speed, count, first_at_m = 5.0, 5, 60.0


class FastOncoming(Oncoming):
    """They are still far away when the ego could pull out, and would meet it beside the obstacle."""

    speed, count, first_at_m = 16.0, 2, 210.0


class WrongSide(Watched):
    """Drives from station 25 to 50 in the oncoming lane, whatever is on the road."""

    def __init__(self, task):
        super().__init__(task)
        course = task.course
        left_m = np.interp(np.arange(len(course.points)), [8, 25, 50, 67], [0, LANE_M, LANE_M, 0])
        self.line = course.points - 1j * course.headings * left_m

    def decide(self, scene):
        ego, aim = scene.ego, self.line.item(int(scene.station) + 5)
        steer = float(np.clip(1.5 * cmath.phase((aim - ego.box.centre) / ego.box.heading), -1, 1))
        throttle = 0.55 if ego.speed < 6 else 0.2
        return routewarden.Decision(steer, throttle, brake=0, target_speed=6, aim=aim, line=self.line)


class WrongSideAfterWatching(WrongSide):
    """A scenario opens the oncoming lane 5 s after the ego has come near."""

    def decide(self, scene):
        decision = super().decide(scene)
        return decision if scene.tick > 80 else replace(decision, throttle=0.0, brake=1.0, target_speed=0.0)
