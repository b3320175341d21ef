"""Names the likely root causes: a pattern in the figures, and where to look next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scoring.hard_stops import UNEXPLAINED_STOP
from scoring.report import figures
from scoring.report.drives import DriveRow
from scoring.report.figures import MotionFigures, Restarts, Yield
from scoring.report.tracks import CollisionPlaces
from scoring.verdict import SERVER_FAULTS

_MIN_CASES = 3  # fewer cases than this make no pattern
_SPOT_M = 20
_YIELD_GAP = 0.15

_OBJECTS = {
    "collisions_layout": "static objects",
    "collisions_vehicle": "vehicles",
    "collisions_pedestrian": "pedestrians",
}
_PLACES = {True: ", in turns", False: ", on straight road", None: ""}
_COLLISION_ADVICE: dict[tuple[str, bool | None], str] = {
    ("collisions_layout", True): "The expert probably cuts corners. Check its look-ahead and its speed in bends.",
    ("collisions_layout", False): "The expert probably does not see props or parked cars, or drifts off its lane.",
    ("collisions_vehicle", True): "The expert probably fails to yield at junctions.",
    ("collisions_vehicle", False): "The expert probably follows too closely, or misses cut-ins.",
}
_REASON_ADVICE = {
    "red_light": "Check where the expert stops, and whether it can still clear a junction on yellow.",
    "not_played": "Its scenario did not confront the ego. `drive.scenarios` in its route.json says why.",
    "stop_infraction": "The expert must come to a full stop inside the sign's trigger volume.",
    "outside_route_lanes": "The expert leaves its lane. The map shows where.",
    "vehicle_blocked": "Traffic is probably gridlocked. Try a low traffic.vehicles, such as 10.",
    "route_timeout": "Traffic is probably gridlocked. Try a low traffic.vehicles, such as 10.",
    "route_dev": "The expert loses its route. Compare the planned and the driven track of such a drive.",
    UNEXPLAINED_STOP: "The expert brakes hard with nothing near its path. Check how it forecasts other vehicles.",
    "too_short": "These routes give too few frames for one training sample. Make them longer.",
    "unscored": "These drives have no true result. Check that their collector runs to its end.",
    **dict.fromkeys(SERVER_FAULTS, "The server's sensors failed. Check its GPU memory and its log."),
}


class LikelyCause(NamedTuple):
    finding: str
    advice: str


def unfit(rows: Sequence[DriveRow]) -> Iterator[LikelyCause]:
    if count := sum(row.outcome == "unfit" for row in rows):
        yield LikelyCause(
            f"Training can see {count:,} {'route that is' if count == 1 else 'routes that are'} not fit to train on.",
            "`routewarden audit` names each, and can move them aside.",
        )


def collisions(crashes: Sequence[tuple[DriveRow, CollisionPlaces]]) -> Iterator[LikelyCause]:
    kinds = Counter(
        (hit.kind, in_turn)
        for row, around in crashes
        for hit, in_turn in zip(figures.collisions(row), around.in_turn, strict=True)
    )
    if kinds.total() < _MIN_CASES:
        return
    [((kind, in_turn), count)] = kinds.most_common(1)
    yield LikelyCause(
        f"{count / kinds.total():.0%} of collisions are with {_OBJECTS.get(kind, kind)}{_PLACES[in_turn]} "
        f"({count:,} of {kinds.total():,} examined).",
        _COLLISION_ADVICE.get((kind, in_turn), "Open such a drive below: its last picture shows the scene."),
    )


def frequent_place(rows: Sequence[DriveRow]) -> Iterator[LikelyCause]:
    spots = Counter(
        (row.town, round(place[0] / _SPOT_M) * _SPOT_M, round(place[1] / _SPOT_M) * _SPOT_M)
        for row in rows
        for _, place, _, _ in row.incidents
        if place
    )
    for (town, x, y), count in spots.most_common(1):
        if count >= max(_MIN_CASES, 0.25 * spots.total()):
            yield LikelyCause(
                f"{count / spots.total():.0%} of infractions are at one spot: {town}, near ({x}, {y}).",
                "That points to the map or to one route rather than to the expert.",
            )


def commonest_reason(rows: Sequence[DriveRow]) -> Iterator[LikelyCause]:
    reasons = Counter(row.reason for row in rows if row.outcome != "accepted")
    for reason, count in reasons.most_common(1):
        yield LikelyCause(
            f"The commonest reason for losing a drive is {reason}: {count:,} of {reasons.total():,}.",
            _REASON_ADVICE.get(reason, "Search the list of drives for it to see each case."),
        )


def weak_group(groups: Sequence[Yield], overall: Sequence[Yield], phrase: str) -> Iterator[LikelyCause]:
    """`groups` come with the worst first, and `phrase` has a place for its name."""
    for whole in overall:
        for group in groups:
            share, usual = group.accepted / group.drives, whole.accepted / whole.drives
            if group.drives - group.accepted >= _MIN_CASES and share < usual - _YIELD_GAP:
                yield LikelyCause(
                    f"{share:.0%} of drives {phrase.format(group.name)} are accepted, against {usual:.0%} overall.",
                    "Retries hide this in the totals, and the dataset holds fewer of these than were planned.",
                )
                break


def restarts(found: Restarts | None) -> Iterator[LikelyCause]:
    totals = Counter({cause: sum(counts) for cause, counts in found.by_cause}) if found else Counter[str]()
    for cause, count in totals.most_common(1):
        if count >= _MIN_CASES:
            yield LikelyCause(
                f"The commonest cause of a restart is {cause}: {count:,} of {totals.total():,}.",
                "`routewarden logs` has a line for each, with where its evidence is.",
            )


def standing(motion: MotionFigures) -> Iterator[LikelyCause]:
    if motion.standing_share > 0.5:
        yield LikelyCause(
            f"The car stands still in {motion.standing_share:.0%} of the accepted frames.",
            "A model trained on these learns to stay put. Weight the samples, or set a low traffic.vehicles.",
        )
