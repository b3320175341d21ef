"""Recipes for generated routes, spread over towns, weather and time of day."""

import random
from collections.abc import Sequence

from routestore.routes import Generated, Route, Split, WeatherKey

# Cloud, rain, puddles and fog. The two tables have coprime lengths, so walking both meets every pairing.
_SKIES = (
    (5, 0, 0, 2),
    (60, 0, 0, 3),
    (70, 30, 50, 3),
    (20, 0, 0, 2),
    (100, 85, 90, 7),
    (30, 0, 50, 3),
    (60, 0, 10, 35),
)
_SUN_ALTITUDES_DEG = ((50, 80), (25, 50), (3, 15), (35, 70), (-80, -15))


def index_of(generated: Route) -> int:
    return int(generated.source.rpartition(" ")[2]) - 1


def generate(index: int, seed: int, towns: Sequence[str], length_m: float, validation: float) -> tuple[Route, Split]:
    """Route `index` is the same however many are asked for, so a larger count only adds."""
    rng = random.Random(f"{seed}/{index}")
    lap, town = divmod(index, len(towns))
    cloud, rain, puddles, fog = _SKIES[(lap + town) % len(_SKIES)]
    weather = {
        "cloudiness": cloud,
        "precipitation": rain,
        "precipitation_deposits": puddles,
        "wetness": puddles,
        "wind_intensity": 10 + rain * 0.8,
        "fog_density": fog,
        "fog_distance": 0.75,
        "fog_falloff": 0.1,
        "scattering_intensity": 1,
        "mie_scattering_scale": 0.03,
        "sun_altitude_angle": rng.randint(*_SUN_ALTITUDES_DEG[(lap + town) % len(_SUN_ALTITUDES_DEG)]),
        "sun_azimuth_angle": rng.randrange(360),
    }
    route = Route(
        town=towns[town],
        weather=(WeatherKey(0.0, {name: float(value) for name, value in weather.items()}),),
        generated=Generated(rng.getrandbits(48), length_m),
        source=f"generated route {index + 1}",
    )
    # Steps of the golden ratio fill [0, 1) evenly and fall in with no table's rhythm, so the split is unbiased.
    return route, "validation" if (index * 0.6180339887 + 0.5) % 1 < validation else "training"
