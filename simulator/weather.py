"""CARLA's weather record, and the light that follows from it."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simulator.geometry import Array


class Weather(NamedTuple):
    cloudiness: float = 5.0
    precipitation: float = 0.0
    precipitation_deposits: float = 0.0
    wind_intensity: float = 10.0
    sun_azimuth_angle: float = 250.0
    sun_altitude_angle: float = 45.0
    fog_density: float = 2.0
    fog_distance: float = 0.75
    fog_falloff: float = 0.1
    wetness: float = 0.0
    scattering_intensity: float = 1.0
    mie_scattering_scale: float = 0.03
    rayleigh_scattering_scale: float = 0.0331
    dust_storm: float = 0.0


class Lighting(NamedTuple):
    """Colours are blue, green and red. A face is lit by `ambient`, and by `sun` as far as it is turned to it."""

    ambient: Array
    sun: Array
    zenith: Array
    haze: Array
    visibility_m: float
    night: float
    """From 0 by day to 1 when street lamps and headlamps give all the light."""
    wet: float
    rain: float


def _share(value: float, full: float = 100.0) -> float:
    return min(max(value / full, 0.0), 1.0)


def _mix(a: Array | tuple[float, ...], b: Array | tuple[float, ...], share: float) -> Array:
    return np.asarray(np.asarray(a) * (1 - share) + np.asarray(b) * share, np.float32)


@lru_cache(4)
def light_of(weather: Weather) -> Lighting:
    day, high = _share(weather.sun_altitude_angle + 8, 20), _share(weather.sun_altitude_angle, 25)
    cloud, fog = _share(weather.cloudiness), _share(max(weather.fog_density, weather.dust_storm))
    altitude, azimuth = math.radians(max(weather.sun_altitude_angle, 5)), math.radians(weather.sun_azimuth_angle)
    towards = np.array(
        [math.cos(azimuth) * math.cos(altitude), math.sin(azimuth) * math.cos(altitude), math.sin(altitude)]
    )
    haze = _mix(_mix((130, 175, 240), (240, 222, 205), high), (190, 188, 186), max(cloud, fog))
    zenith = _mix(_mix((215, 150, 90), (160, 155, 150), cloud), haze, fog)
    return Lighting(
        ambient=_mix((0.25, 0.2, 0.18), _mix((0.6, 0.68, 0.8), (0.76, 0.75, 0.74), high), day),
        sun=(towards * 0.38 * day * (1 - 0.7 * cloud)).astype(np.float32),
        zenith=_mix((22, 12, 8), zenith, day),
        haze=_mix((42, 32, 28), haze, day),
        visibility_m=1 / (1 / 900 + fog / 45),
        night=1 - day,
        wet=_share(max(weather.wetness, weather.precipitation_deposits)),
        rain=_share(weather.precipitation),
    )
