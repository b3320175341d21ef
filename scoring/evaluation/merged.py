"""The merged result file, for upstream's tools: the leaderboard's checkpoint, with Bench2Drive's three totals."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from routestore.evaluation import DriveScore, Record, id_in_file
from routestore.plan import Planned
from scoring.rules import MIN_SPEED, NOT_YIELDED, OUTSIDE_LANES, SCENARIO_TIMEOUT

_SCORE_LABELS = {
    "score_composed": "Avg. driving score",
    "score_route": "Avg. route completion",
    "score_penalty": "Avg. infraction penalty",
}
_INFRACTION_LABELS = {
    "collisions_pedestrian": "Collisions with pedestrians",
    "collisions_vehicle": "Collisions with vehicles",
    "collisions_layout": "Collisions with layout",
    "red_light": "Red lights infractions",
    "stop_infraction": "Stop sign infractions",
    OUTSIDE_LANES: "Off-road infractions",
    "route_dev": "Route deviations",
    "route_timeout": "Route timeouts",
    "vehicle_blocked": "Agent blocked",
    NOT_YIELDED: "Yield emergency vehicles infractions",
    SCENARIO_TIMEOUT: "Scenario timeouts",
    MIN_SPEED: "Min speed infractions",
}


def _outside_lanes_km(record: Record) -> float:
    """From `Agent went outside its route lanes for about 12.3 meters`."""
    return (
        sum(float(message.partition("about ")[2].split()[0]) for message in record["infractions"][OUTSIDE_LANES]) / 1000
    )


def _global_record(records: Sequence[Record]) -> Record:
    scores = {key: [record["scores"][key] for record in records] for key in _SCORE_LABELS}
    driven_km = max(0.001, sum(each["meta"]["route_length"] * each["scores"]["score_route"] / 1e5 for each in records))
    rates = {
        kind: round(sum(len(each["infractions"].get(kind, ())) for each in records) / driven_km, 3)
        for kind in _INFRACTION_LABELS
    }
    failed = [[each["route_id"], each["index"], each["status"]] for each in records if "Failed" in each["status"]]
    is_perfect = all(each["status"] == "Perfect" for each in records)
    totals = {"total_length": "route_length", "duration_game": "duration_game", "duration_system": "duration_system"}
    return {
        "index": -1,
        "route_id": -1,
        "status": "Failed" if failed else "Perfect" if is_perfect else "Completed",
        "infractions": rates | {OUTSIDE_LANES: round(sum(map(_outside_lanes_km, records)), 3)},
        "scores_mean": {key: round(statistics.fmean(values), 6) for key, values in scores.items()},
        "scores_std_dev": {
            key: round(statistics.stdev(values), 3) if len(values) > 1 else 0 for key, values in scores.items()
        },
        "meta": {name: sum(each["meta"][key] for each in records) for name, key in totals.items()}
        | {"exceptions": failed},
    }


def merge(plan: Sequence[Planned], scores: Mapping[str, DriveScore]) -> dict[str, Any]:
    """As upstream has it, there is a global record only if every route has a score, and otherwise one counts as 0."""
    scored = [(id_in_file(each.route), each.repetition, scores[each.name]) for each in plan if each.name in scores]
    scored.sort(key=lambda entry: entry[:2])
    records: list[Record] = [
        score.record | {"index": index, "route_id": f"RouteScenario_{number}_rep{repetition}"}
        for index, (number, repetition, score) in enumerate(scored)
    ]
    whole = _global_record(records) if records and len(records) == len(plan) else {}
    values = []
    if whole:
        values = [whole["scores_mean"][key] for key in _SCORE_LABELS]
        values += [whole["infractions"][kind] for kind in _INFRACTION_LABELS]
    is_rejected = any("sensors were invalid" in record["status"] for record in records)
    status = "Started" if not whole else "Rejected" if is_rejected else "Finished"
    return {
        "_checkpoint": {"global_record": whole, "progress": [len(records), len(plan)], "records": records},
        "entry_status": status,
        "eligible": status == "Finished",
        "sensors": next((score.sensors for *_, score in scored if score.sensors), []),
        "values": list(map(str, values)),
        "labels": [*_SCORE_LABELS.values(), *_INFRACTION_LABELS.values()] if whole else [],
        "driving score": sum(score.driving_score for *_, score in scored) / max(1, len(plan)),
        "success rate": sum(score.is_success for *_, score in scored) / max(1, len(plan)),
        "eval num": len(records),
    }
