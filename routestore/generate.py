"""Recipes for generated routes, spread over towns, weather and time of day, or drawn where a plan asks for them."""

import random
from collections.abc import Collection, Mapping, Sequence

from routestore.routes import Generated, Route, Split, Turn, WeatherKey
from routestore.situations import Focus, Order, Situation, daytime_of, sky_of

# The two tables have coprime lengths, so walking both meets every pairing.
_SKIES = [
    dict(zip(("cloudiness", "precipitation", "precipitation_deposits", "fog_density"), sky, strict=True))
    for sky in (
        (5, 0, 0, 2),
        (60, 0, 0, 3),
        (70, 30, 50, 3),
        (20, 0, 0, 2),
        (100, 85, 90, 7),
        (30, 0, 50, 3),
        (60, 0, 10, 35),
    )
]
_SUN_ALTITUDES_DEG = ((50, 80), (25, 50), (3, 15), (35, 70), (-80, -15))
_SOURCE_PREFIX = "generated route "
_GOLDEN_RATIO = 0.6180339887
_ANY_SITUATION = Situation()

NoRoom = Mapping[str, Collection[str]]  # by town, the types and families that are known to fit nowhere in it


def index_of(route: Route) -> int | None:
    """The index that `generate` made this route from, or None if it comes from elsewhere."""
    if route.generated and route.source.startswith(_SOURCE_PREFIX):
        return int(route.source.removeprefix(_SOURCE_PREFIX)) - 1
    return None


def towns_for(wanted: Situation, towns: Sequence[str], no_room: NoRoom | None) -> list[str]:
    """Those of the towns, or the one that it names, that may have room for its scenario."""
    named = [wanted.town] if wanted.town else towns
    return [town for town in named if not no_room or (wanted.scenario or wanted.hazard) not in no_room.get(town, ())]


def _route(
    index: int, rng: random.Random, towns: Sequence[str], length_m: float, wanted: Situation, source: str, rota: int
) -> Route:
    lap, town = divmod(index, len(towns))
    skies = [sky for sky in _SKIES if wanted.sky in ("", sky_of(sky))]
    suns = [sun for sun in _SUN_ALTITUDES_DEG if wanted.daytime in ("", daytime_of({"sun_altitude_angle": sun[0]}))]
    sky = skies[(lap + town) % len(skies)]
    weather = sky | {
        "wetness": sky["precipitation_deposits"],
        "wind_intensity": 10 + sky["precipitation"] * 0.8,
        "fog_distance": 0.75,
        "fog_falloff": 0.1,
        "scattering_intensity": 1,
        "mie_scattering_scale": 0.03,
        "sun_altitude_angle": rng.randint(*suns[(lap + town) % len(suns)]),
        "sun_azimuth_angle": rng.randrange(360),
    }
    turn = Turn(rota, index if wanted.town else lap)
    return Route(
        town=wanted.town or towns[town],
        weather=(WeatherKey(0.0, {name: float(value) for name, value in weather.items()}),),
        generated=Generated(rng.getrandbits(48), length_m, wanted.hazard, wanted.scenario, turn),
        source=source,
    )


def _with_room(wanted: Situation, towns: Sequence[str], no_room: NoRoom | None) -> Sequence[str]:
    """If none has room, the collector will say so."""
    return towns if wanted.town else towns_for(wanted, towns, no_room) or towns


def generate(
    index: int,
    seed: int,
    towns: Sequence[str],
    length_m: float,
    validation: float,
    focus: Sequence[Focus] = (),
    no_room: NoRoom | None = None,
) -> tuple[Route, Split]:
    """Route `index` is the same however many are asked for, so a larger count only adds."""
    rng = random.Random(f"{seed}/{index}")
    wanted = rng.choices(focus, [each.weight for each in focus])[0] if focus else _ANY_SITUATION
    towns = _with_room(wanted, towns, no_room)
    route = _route(index, rng, towns, length_m, wanted, f"{_SOURCE_PREFIX}{index + 1}", seed)
    # Steps of the golden ratio fill [0, 1) evenly and do not repeat in step with any table, so the split is unbiased.
    return route, "validation" if (index * _GOLDEN_RATIO + 0.5) % 1 < validation else "training"


def fill(
    order: Order, index: int, seed: int, towns: Sequence[str], length_m: float, no_room: NoRoom | None = None
) -> Route:
    """Route `index` of an order. They are all for training: an order is for what the training data lacks."""
    start = random.Random(f"{seed}/{order.key}").randrange(1 << 30)  # so that small orders differ in town
    rng = random.Random(f"{seed}/{order.key}/{index}")
    source = f"plan.orders, route {index + 1} of {order.key}"
    return _route(start + index, rng, _with_room(order, towns, no_room), length_m, order, source, seed)
