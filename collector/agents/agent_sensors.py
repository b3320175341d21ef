"""An agent's sensors on the ego, and their readings in the form that the leaderboard gives them."""

import threading
import time
from collections.abc import Sequence
from typing import Any

import carla
import numpy as np
from numpy.typing import NDArray

from collector.agents.global_plan import GeoReference
from collector.agents.sensor_list import AgentSensor, Camera, Gnss, Lidar, MountedSensor, Radar, Speedometer
from collector.capture import sensors
from collector.capture.sensors import SensorError
from collector.geometry import point

_WARM_UP_WAIT_S = 1.0  # a stream connects in the background, and can miss its first ticks
_CONNECT_S = 0.05
_READER_IDLE_S = 0.005  # `stop` can abort the process while the client's thread is in the middle of a reading

Reading = tuple[str | int, str, object]  # the sensor's id; `map`, `plain` or a dtype; the value, or an array's shape


class AgentSensors:
    """Every tick is waited for, as on the leaderboard. Before 0.9.16, pictures would otherwise get wrong numbers."""

    def __init__(
        self, world: carla.World, ego: carla.Vehicle, wanted: Sequence[AgentSensor], reference: GeoReference
    ) -> None:
        self._ego_id, self._wanted, self._reference = ego.id, wanted, reference
        specs = {repr(sensor.id): sensor.spec() for sensor in wanted if isinstance(sensor, MountedSensor)}
        self._changed = threading.Condition()
        self._latest: dict[str, Any] = dict.fromkeys(specs)
        self._actors = sensors.attach(world, ego, specs, self._deliver)
        time.sleep(_CONNECT_S)

    def _deliver(self, name: str, reading: Any) -> None:
        with self._changed:
            if self._latest[name] is None or reading.frame >= self._latest[name].frame:
                self._latest[name] = reading
            self._changed.notify_all()

    def missing(self, frame: int, wait_s: float = _WARM_UP_WAIT_S) -> list[str]:
        """Waits for this tick's readings, and returns the sensors that have sent none."""

        def late() -> list[str]:
            return [name for name, reading in self._latest.items() if reading is None or reading.frame < frame]

        with self._changed:
            self._changed.wait_for(lambda: not late(), wait_s)
            return late()

    def read(self, snapshot: carla.WorldSnapshot) -> tuple[list[Reading], list[memoryview]]:
        """The arrays come apart from their descriptions, in the same order. Raises SensorError."""
        if late := self.missing(snapshot.frame, sensors.LATE_S):
            raise SensorError(f"The server sent no reading of the agent's {late[0]} for frame {snapshot.frame}.")
        ego = snapshot.find(self._ego_id)
        readings: list[Reading] = []
        buffers = []
        for sensor in self._wanted:
            if isinstance(sensor, MountedSensor):
                array = self._array(sensor, self._latest[repr(sensor.id)], ego.get_transform())
                readings.append((sensor.id, array.dtype.name, array.shape))
                buffers.append(array.data)
            elif isinstance(sensor, Speedometer):
                speed = ego.get_velocity().dot(ego.get_transform().get_forward_vector())
                readings.append((sensor.id, "plain", {"speed": speed}))
            else:
                readings.append((sensor.id, "map", None))
        return readings, buffers

    def _array(self, sensor: MountedSensor, reading: Any, pose: carla.Transform) -> NDArray[Any]:
        if isinstance(sensor, Camera):
            return np.frombuffer(reading.raw_data, np.uint8).reshape(reading.height, reading.width, 4)
        if isinstance(sensor, Lidar | Radar):
            rows = np.frombuffer(reading.raw_data, np.float32).reshape(-1, 4)
            return rows if isinstance(sensor, Lidar) else np.ascontiguousarray(rows[:, ::-1])
        if isinstance(sensor, Gnss):
            y = np.dot(pose.get_matrix()[1], (sensor.x, sensor.y, sensor.z, 1))
            return np.array([self._reference.like_the_plan(reading.latitude, y), reading.longitude, reading.altitude])
        return np.array([*point(reading.accelerometer), *point(reading.gyroscope), reading.compass])

    def remove(self, last_frame: int) -> None:
        """The Traffic Manager must be at rest."""
        self.missing(last_frame)
        time.sleep(_READER_IDLE_S)
        while self._actors:
            actor = self._actors.pop()
            actor.stop()
            actor.destroy()
