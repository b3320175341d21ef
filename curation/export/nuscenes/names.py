"""The names that unmodified trainers insist on, the tables that every root has alike, and tokens."""

from pathlib import Path
from typing import NamedTuple

import xxhash

from curation.export import motion
from curation.export.ledger import Entry
from curation.export.objects import Category

VERSION = "v1.0-trainval"
LOCATION = "boston-seaport"  # trainers mirror the steering in the other three
OTHER_LOCATIONS = ("singapore-onenorth", "singapore-hollandvillage", "singapore-queenstown")
SAMPLES_HZ = 2


def _numbers(spans: str) -> list[int]:
    ends = [span.split("-") for span in spans.split()]
    return [number for span in ends for number in range(int(span[0]), int(span[-1]) + 1)]


# The scenes of nuScenes' own splits, without those for which the devkit refuses to read a CAN bus.
SCENES = {
    "training": _numbers(
        "1-2 4-11 19-34 41-76 120-135 138-139 149-152 154-155 157-160 177-185 187-188 190-196 199-200 202-204 206-214 "
        "218-220 222 224-264 283-306 315-318 321 323-324 328 347-386 388-403 405-408 410-459 461-465 467-469 471-472 "
        "474-480 499-502 504-515 517-518 525-539 541-546 566 568 570-578 580 582-600 639-679 681 683-689 695-698 "
        "700-701 703-719 726-728 730-731 733-741 744 746-747 749-752 757-765 767-769 786-787 789-792 803-806 808-813 "
        "815-817 819-822 847-856 858 860-866 868-873 875-878 880 882-903 945 947 949 952-953 955-961 975-984 988-992 "
        "994-1025 1044-1058 1074-1102 1104-1110"
    ),
    "validation": _numbers(
        "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 775 "
        "777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"
    ),
}
_SCENES_A_ROOT = 1200  # above the highest number
_SCENE_US = 6 * 3600 * 10**6  # trainers sort all samples by time, so no two scenes may overlap

# In nuScenes' own order: VAD's collision metric knows people and vehicles by their rows.
CATEGORIES = (
    "noise",
    "animal",
    *(f"human.pedestrian.{each}" for each in ("adult", "child", "construction_worker", "personal_mobility")),
    *(f"human.pedestrian.{each}" for each in ("police_officer", "stroller", "wheelchair")),
    *(f"movable_object.{each}" for each in ("barrier", "debris", "pushable_pullable", "trafficcone")),
    "static_object.bicycle_rack",
    *(f"vehicle.{each}" for each in ("bicycle", "bus.bendy", "bus.rigid", "car", "construction")),
    *(f"vehicle.{each}" for each in ("emergency.ambulance", "emergency.police", "motorcycle", "trailer", "truck")),
)
# Trainers ignore nuScenes' two emergency classes, and would drive into what is in them.
CATEGORY_OF: dict[Category, str] = {
    "car": "vehicle.car",
    "police": "vehicle.car",
    "truck": "vehicle.truck",
    "ambulance": "vehicle.truck",
    "bus": "vehicle.bus.rigid",
    "bicycle": "vehicle.bicycle",
    "motorcycle": "vehicle.motorcycle",
    "adult": "human.pedestrian.adult",
    "child": "human.pedestrian.child",
    "cone": "movable_object.trafficcone",
    "barrier": "movable_object.barrier",
    "debris": "movable_object.debris",
    "prop": "movable_object.pushable_pullable",
}
ATTRIBUTES = (
    *(f"vehicle.{each}" for each in ("moving", "stopped", "parked")),
    *(f"cycle.{each}" for each in ("with_rider", "without_rider")),
    *(f"pedestrian.{each}" for each in ("sitting_lying_down", "standing", "moving")),
)
VISIBILITIES = {"1": (0, 40), "2": (40, 60), "3": (60, 80), "4": (80, 100)}  # percent


def token(*parts: object) -> str:
    """The same parts give the same token, in any run."""
    return xxhash.xxh3_128_hexdigest("/".join(map(str, parts)).encode())


class SceneSlot(NamedTuple):
    part: int  # the root's number, from 0
    number: int

    @property
    def name(self) -> str:
        return f"scene-{self.number:04}"

    @property
    def start_us(self) -> int:
        return motion.START_US + (self.part * _SCENES_A_ROOT + self.number) * _SCENE_US


def slot_of(entry: Entry) -> SceneSlot:
    part, place = divmod(entry.number, len(SCENES[entry.split]))
    return SceneSlot(part, SCENES[entry.split][place])


def root_of(part: int) -> Path:
    """Relative to OUT, which is itself the first root."""
    return Path(f"part-{part + 1}") if part else Path()
