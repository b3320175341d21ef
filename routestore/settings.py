"""The base of all settings, and those that shape the plan."""

from typing import Annotated

from msgspec import Meta, Struct

from routestore.situations import Focus, Order

# As a setting's `Meta(extra=...)`: a value that matches is a path, and counts from the file that holds it.
PATH = {"path_if": "."}
CODE = {"path_if": r"\.py:|\.onnx$"}  # `module:name` is no path
WORDS = {"words": True}  # a list that `--set` also takes as a,b


class SettingsTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of config.toml. Each field carries its limits and its description in a `Meta`."""


class PlanSettings(SettingsTable, frozen=True):
    """Which routes to drive."""

    routes: Annotated[
        tuple[str, ...], Meta(extra=PATH, description="Route XML files, or folders of them. `--routes` adds to these.")
    ] = ()
    only_towns: Annotated[
        tuple[str, ...], Meta(extra=WORDS, description="Of the routes in files, take only those in these towns.")
    ] = ()
    only_scenarios: Annotated[
        tuple[str, ...],
        Meta(
            extra=WORDS,
            description="Of the routes in files, take only those with one of these scenario types, or `none`.",
        ),
    ] = ()
    skip_scenarios: Annotated[
        tuple[str, ...],
        Meta(extra=WORDS, description="Of the routes in files, leave out those with one of these scenario types."),
    ] = ()
    skip_unplannable: Annotated[
        bool,
        Meta(description="Go on without the route files and routes that cannot be read or planned, and list them."),
    ] = False
    repetitions: Annotated[
        int, Meta(ge=1, le=1000, description="How many times each route from a file is collected.")
    ] = 1
    count: Annotated[int, Meta(ge=0, le=1_000_000, description="How many routes to generate. `--count` sets this.")] = 0
    frames: Annotated[
        int, Meta(ge=0, le=100_000_000, description="Generate routes until this many clean frames are published.")
    ] = 0
    towns: Annotated[
        tuple[str, ...],
        Meta(
            extra=WORDS,
            description="Towns for generated routes. By default those of `server.maps`, or the server's "
            "`Town<number>` ones, without the large maps.",
        ),
    ] = ()
    focus: Annotated[
        tuple[Focus, ...],
        Meta(description="Situations that new generated routes are drawn from, each with a `weight`."),
    ] = ()
    orders: Annotated[
        tuple[Order, ...],
        Meta(max_length=1000, description="Situations to generate more routes for, each with a number of `routes`."),
    ] = ()
    length_m: Annotated[float, Meta(ge=50, le=20_000, description="Length of a generated route.")] = 180.0
    validation_share: Annotated[
        float, Meta(ge=0, le=1, description="Share of generated routes that go to `routes_validation`.")
    ] = 0.05
    town_block: Annotated[
        int, Meta(ge=1, description="Routes that a slot drives in one town before it moves to the next.")
    ] = 25
