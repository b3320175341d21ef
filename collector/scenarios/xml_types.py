"""What becomes of each scenario type of route XML. Light to import: plans are checked with it."""

# The values are keys of `kinds.HAZARDS`.
STAGED_AS = {
    "BlockedIntersection": "lead_stopped",
    "HardBreakRoute": "lead_braking",
    "HighwayCutIn": "cut_in",
    "ParkingCutIn": "cut_in",
    "StaticCutIn": "cut_in",
    "Accident": "blocked_lane",
    "AccidentTwoWays": "blocked_lane",
    "ConstructionObstacle": "blocked_lane",
    "ConstructionObstacleTwoWays": "blocked_lane",
    "ParkedObstacle": "blocked_lane",
    "ParkedObstacleTwoWays": "blocked_lane",
    "OppositeVehicleRunningRedLight": "red_light_runner",
    "DynamicObjectCrossing": "crossing_pedestrian",
    "ParkingCrossingPedestrian": "crossing_pedestrian",
    "PedestrianCrossing": "crossing_pedestrian",
    "VehicleTurningRoutePedestrian": "crossing_pedestrian",
}

NEED_NO_ACTOR = frozenset(
    {
        "ControlLoss",
        "PriorityAtJunction",
        "SequentialLaneChange",
        "T_Junction",
        "VanillaNonSignalizedTurn",
        "VanillaNonSignalizedTurnEncounterStopsign",
        "VanillaSignalizedTurnEncounterGreenLight",
        "VanillaSignalizedTurnEncounterRedLight",
    }
)


def unsupported(scenario_type: str) -> bool:
    """Whether the type needs other actors that the collector cannot stage."""
    return scenario_type not in STAGED_AS and scenario_type not in NEED_NO_ACTOR
