"""Keeps the server's weather in step with a route's key frames."""

import carla
import numpy as np

from collector.world import versions
from routestore.route_xml import WEATHER_FIELDS
from routestore.routes import WeatherKey

_STEP_PERCENT = 1.0
_DUSK_ALTITUDE_DEG, _THICK_FOG = 10.0, 40.0


def at(keys: tuple[WeatherKey, ...], percent: float) -> dict[str, float]:
    """Linear between keys, and level before the first and after the last."""
    default = carla.WeatherParameters()
    percents = [key.percent for key in keys]
    return {
        name: float(np.interp(percent, percents, [key.values.get(name, getattr(default, name)) for key in keys]))
        for name in {name for key in keys for name in key.values}
    }


class RouteWeather:
    """`reported` is what the server said of its weather at the start, or None if it has none."""

    def __init__(self, world: carla.World, keys: tuple[WeatherKey, ...]) -> None:
        self._world, self._keys = world, keys
        self._supported = versions.has_weather(world)
        self._changes = self._supported and any(key.values != keys[0].values for key in keys)
        self._percent = 0.0
        self.reported: dict[str, float] | None = None
        if self._supported and keys:
            world.set_weather(carla.WeatherParameters(**at(keys, 0.0)))

    def read_back(self) -> None:
        """Call it a tick after the weather was set, which the server does not acknowledge."""
        if self._supported:
            weather = self._world.get_weather()
            self.reported = {name: round(getattr(weather, name), 4) for name in WEATHER_FIELDS}

    @property
    def needs_headlights(self) -> bool:
        return self.reported is not None and (
            self.reported["sun_altitude_angle"] < _DUSK_ALTITUDE_DEG or self.reported["fog_density"] > _THICK_FOG
        )

    def follow(self, percent: float) -> None:
        if self._changes and percent - self._percent >= _STEP_PERCENT:
            self._percent = percent
            self._world.set_weather(carla.WeatherParameters(**at(self._keys, percent)))
