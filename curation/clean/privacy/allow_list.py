"""Says of each field whether it is written, and if not, why not and what would keep it."""

import glob
import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

import pyarrow as pa

from curation.clean import known_types
from curation.clean.columns import Column
from curation.clean.privacy import names
from curation.clean.privacy.pseudonyms import Pseudonymiser
from curation.clean.reading.channels import Channel
from curation.clean.settings import PrivacySettings

# Why a field is left out.
TEXT = "free text"
UNKNOWN = "not known to be safe"
POSITION = "tied to the Earth"
DEGREES = "may be a latitude or longitude"
AUDIO = "audio, which may hold speech"
UNSCREENED = "pictures that were not screened for faces and plates"
CAMERA_CLOUD = "may be a camera's picture"
MALFORMED = "does not fit its own description"
DROPPED = "clean.privacy.drop"
# How a field is changed.
SHIFTED = "moved so that the track starts at its own origin"
RENAMED = "names that are not made of known words are pseudonyms"
LINKS = "transforms that may tie a frame to the Earth are NaN"
CALIBRATION = "only the lidar's calibration is written"

_SWITCHES = {
    POSITION: "gnss=true",
    SHIFTED: "gnss=true",
    LINKS: "gnss=true",
    AUDIO: "audio=true",
    UNSCREENED: 'pictures="all"',
}

# The fields of lidar and radar points, in lower case and without underscores.
INTENSITIES = ("intensity", "intensities", "reflectivity", "reflectance", "i", "signal")
BEAMS = "ring|channel|laserid|line|layer"
TIMES = "t|ts|time|(time)?stamp|time(sec|nsec|offset)|offsettime|reltime"
RADAR = (
    "v[xyz](comp|rms)?|vr|vrad|vrcomp|vdoppler(mps)?|(radial|doppler)(velocity|speed)|doppler|rangerate|rcs|snr(db)?"
)
_POINT_FIELDS = re.compile(
    rf"[xyz]|{'|'.join(INTENSITIES)}|{BEAMS}|{TIMES}|{RADAR}|range|distance|(azimuth|elevation)(angle)?|column|index|"
    "velocity|speed|amplitude|power|noise|echo|return(type|id)?|tag|confidence|normal[xyz]|curvature|id|objid|objlen|"
    "[xy]rms|dynprop|ambigstate|invalidstate|isqualityvalid|pdh0|ambient|nearir|flags|elongation|scanidx?|v|"
    "(range|rangerate|azimuth|elevation)(angle)?(std|variance)|cosangle|objidx|objtag"
)

Treatment = Literal["as it is", "text", "name", "calibration"]


def folded(point_field: str) -> str:
    return point_field.lower().replace("_", "")


def allowed_names(settings: PrivacySettings) -> list[str]:
    """Patterns of parts of names. What the user spells out in `keep` is written under that name."""
    spelled_out = (part for pattern in settings.keep for part, _ in names.parts_of(pattern))
    return [*settings.names, *(part for part in spelled_out if not glob.has_magic(part))]


def line_that_keeps(reason: str, topic: str, fields: Iterable[str]) -> str | None:
    """A line for `--set` or a settings file."""
    if reason in (DROPPED, MALFORMED):
        return None
    if reason in _SWITCHES:
        return f"clean.privacy.{_SWITCHES[reason]}"
    patterns = [glob.escape(f"{topic}:{field}") for field in fields]
    return f"clean.privacy.keep={json.dumps(patterns, ensure_ascii=False, separators=(',', ':'))}"


class FieldPolicy:
    """For one channel. A pattern may name a topic or field as the bag has it, or as the report does.

    `topic`, `type` and `field_name` give the only forms of the channel's names that may be written under OUT.
    """

    def __init__(self, channel: Channel, settings: PrivacySettings, pseudonyms: Pseudonymiser) -> None:
        self.known = known_types.known_type(channel)
        self.matched: set[tuple[str, int]] = set()  # the setting, and the place in it of each pattern that matched
        self._channel, self._settings, self.pseudonyms = channel, settings, pseudonyms
        self.topic, self.type = pseudonyms.name(channel.topic), pseudonyms.name(channel.type)
        self._about_earth = names.is_about_earth(channel.topic) or names.is_about_earth(channel.type)
        self._sound = known_types.kind_of(channel) == "audio" or names.has_word(channel.topic, "audio mic microphone")
        self.kept("")  # a pattern for the whole topic matches, even if it has no field that can be decoded
        self.dropped("")

    def _named_in(self, setting: Literal["keep", "drop"], field: str) -> bool:
        """A pattern that names a field names all below it too."""
        if not getattr(self._settings, setting):
            return False
        spellings = {field, self.pseudonyms.name(field), self.pseudonyms.kept_name(field)}
        found = {
            (setting, place)
            for place, pattern in enumerate(getattr(self._settings, setting))
            for topic in (self._channel.topic, self.topic)
            for name in spellings
            if any(fnmatchcase(f"{topic}:{name}", pattern + end) for end in (("", ".*") if ":" in pattern else (":*",)))
        }
        self.matched |= found
        return bool(found)

    def dropped(self, field: str) -> bool:
        return self._named_in("drop", field)

    def kept(self, field: str) -> bool:
        return self._named_in("keep", field)

    def field_name(self, field: str) -> str:
        return (
            self.pseudonyms.kept_name(field)
            if self.kept(field) and not self.dropped(field)
            else self.pseudonyms.name(field)
        )

    def _listed(self, column: Column) -> bool:
        if self.known is None or column.item == pa.large_binary():
            return False
        poses = self.known.poses
        if column.item == pa.string():
            pattern, of_poses = f"{known_types.HEADER_NAMES}|{self.known.names}", poses and [poses.frame, poses.child]
        else:
            pattern, of_poses = f"{known_types.HEADER_NUMBERS}|{self.known.numbers}", poses and poses.columns
        return column.name in (of_poses or ()) or bool(re.fullmatch(pattern, column.name))

    def _on_earth(self, column: Column) -> bool:
        if self.known is None:
            return self._about_earth
        if self.known.kind == "gnss":
            return not self._listed(column)
        if self.known.poses:
            return self._about_earth and column.name in self.known.poses.columns
        return self._about_earth and bool(self.known.topic_words) and not column.name.startswith("header.")

    def _is_lidar_description(self, column: Column) -> bool:
        text = (self._channel.type, column.name, column.type) == ("std_msgs/msg/String", "data", pa.string())
        return text and self._channel.topic.endswith("metadata")

    def reason(self, column: Column) -> str | None:
        """Why the column is left out. None if it is written."""
        kept = self.kept(column.name)
        if self.dropped(column.name):
            return DROPPED
        if kept:
            return None
        if column.item == pa.string():
            return None if self._listed(column) or self._is_lidar_description(column) else TEXT
        if self._sound and self.known is None:
            return None if self._settings.audio else AUDIO
        if column.item != pa.large_binary() and self._on_earth(column):
            return None if self._settings.gnss else POSITION
        return None if self._listed(column) else UNKNOWN

    def treatment(self, column: Column) -> Treatment:
        """Of a column that is written."""
        if column.item != pa.string():
            return "as it is"
        if self.kept(column.name):
            return "text"
        return "calibration" if self._is_lidar_description(column) else "name"

    def point_reason(self, field: str, count: int, *, known_sensor: bool) -> str | None:
        """Why that field of a cloud's points is left out. None if it is written."""
        kept = self.kept(field)
        if self.dropped(field):
            return DROPPED
        if kept:
            return None
        if count > 1 or not _POINT_FIELDS.fullmatch(folded(field)):
            return UNKNOWN
        return None if known_sensor or field.lower() in ("x", "y", "z") else CAMERA_CLOUD
