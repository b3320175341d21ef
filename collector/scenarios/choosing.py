"""Chooses the scenario type of a generated route, and turns the recipe into an ordinary course with that scenario."""

import random
from collections.abc import Callable, Mapping
from typing import NamedTuple

from collector.navigation.course import Course
from collector.navigation.planner import Planner, UnplannableError
from collector.scenarios import registry, rota
from collector.scenarios.finding import PlaceFinder
from collector.scenarios.layout import RoadLayout
from collector.scenarios.registry import ScenarioType
from collector.settings import HazardSettings
from collector.world.scenery import Scenery
from routestore.records import ScenarioOutcome
from routestore.routes import Generated, Route, Scenario, Turn
from scoring import played

_NO_SCENARIO = ""


class Resolved(NamedTuple):
    course: Course
    scenarios: tuple[Scenario, ...]
    no_room: tuple[str, ...] | None = None  # the types that fit nowhere in the town, if they were sought
    left_out: tuple[ScenarioOutcome, ...] = ()  # a family that was asked for, if the town has no room for it


class ScenarioChooser:
    """For one town."""

    def __init__(
        self,
        planner: Planner,
        types: Mapping[str, ScenarioType],
        settings: HazardSettings,
        scenery: Scenery | None = None,
    ) -> None:
        self._planner, self._types, self._settings = planner, types, settings
        self._finder = PlaceFinder(planner.roads, scenery=scenery)

    def resolve(self, route: Route, on_progress: Callable[[], None] = lambda: None) -> Resolved:
        """The same for the same route. Raises UnplannableError."""
        recipe = route.generated
        if recipe is None or route.scenarios or not (recipe.scenario or recipe.hazard or self._settings.share):
            course = self._planner.plan(route)
            if self._settings.require_played:
                self._require_triggers(course, route.scenarios)
            return Resolved(course, route.scenarios)
        self._finder.on_progress = on_progress
        no_room = tuple(self._finder.without_room(self._types.values()))
        fits = recipe.scenario in self._types and recipe.scenario not in no_room
        if recipe.scenario and not fits and not recipe.hazard:
            raise UnplannableError(f"{route.town} has no room for {recipe.scenario}; ask for it in another town")
        if name := recipe.scenario if fits else self._type_in_turn(recipe, route.town, no_room):
            rng = random.Random(f"place {recipe.seed}/{recipe.misses}")
            found = self._finder.find(self._types[name], recipe.length_m, rng)
            return Resolved(found.course, (found.scenario,), no_room)
        note = f"{route.town} has no room for it"
        left_out = (ScenarioOutcome(recipe.hazard, note=note, family=recipe.hazard),) if recipe.hazard else ()
        return Resolved(self._planner.plan(route), (), no_room, left_out)

    def _require_triggers(self, course: Course, scenarios: tuple[Scenario, ...]) -> None:
        """No drive is spent on a route that the gate is sure to reject."""
        layout, known = RoadLayout(course, self._planner.roads, None), [s for s in scenarios if s.type in self._types]
        note = "its trigger point is not on the route; correct it, or set hazards.require_played = false"
        at_best = [ScenarioOutcome(each.type, layout.trigger_station(each) is not None, note=note) for each in known]
        if fault := played.missed(at_best):
            raise UnplannableError(fault[1])

    def _type_in_turn(self, recipe: Generated, town: str, no_room: tuple[str, ...]) -> str:
        families = registry.families({name: kind for name, kind in self._types.items() if name not in no_room})
        if recipe.hazard:
            weights = dict.fromkeys(families.get(recipe.hazard, ()), 1.0)
        else:
            share, by_family = self._settings.share, self._settings.weights
            weights = {
                name: by_family.per_type(family, len(names)) for family, names in families.items() for name in names
            }
            weights[_NO_SCENARIO] = sum(weights.values()) * (1 - share) / max(share, 1e-9)
        weights = {name: weight for name, weight in weights.items() if weight > 0}
        turn = recipe.turn or Turn(recipe.seed, 0)  # an older plan has none
        return rota.name_at(weights, turn.number, f"{turn.rota}/{town}") if weights else _NO_SCENARIO
