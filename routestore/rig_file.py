"""Reads the rig that `collector.sensors` names: a preset, or a TOML file. docs/rigs.md describes the file."""

import difflib
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec
import tomli
from msgspec.structs import replace

from routestore import files
from routestore.errors import InputError
from routestore.frames import presets, streams
from routestore.frames.rig import (
    RATES_HZ,
    AnyCamera,
    AnySensor,
    RgbCamera,
    Rig,
    RigCamera,
    RigLidar,
    Twin,
    twin_of,
)
from routestore.frames.streams import MAX_PICTURE_PIXELS

MAX_SENSORS = 64  # twins included
MAX_RIG_PIXELS = 1 << 26  # of all cameras together. A server sends 4 bytes for each, on every tick.
_MAX_MIB = 1
_MOUNT_LIMITS = dict.fromkeys("xyz", (20, "metres")) | dict.fromkeys(("roll", "pitch", "yaw"), (360, "degrees"))
_TYPES: dict[str, type[AnySensor]] = {kind.kind: kind for kind in get_args(AnySensor)}
_TOP_KEYS = ("base", "rate_hz", "birds_eye", "label_cameras", "twin", "sensors")
_LABEL_CAMERAS = ("depth", "semantics", "instances")
_WORKED_OUT = ("twin_of", "intrinsics")
_MAX_NAME_LENGTH = 54  # a twin's is longer
_NAME_RULE = f"Use up to {_MAX_NAME_LENGTH} letters, digits, _ and -, and begin with a letter or a digit."

T = TypeVar("T")
Place = tuple[str | int, ...]  # the keys and list positions that lead to a value


def is_path(setting: str) -> bool:
    return "." in setting or "/" in setting


def load(setting: str) -> Rig:
    if is_path(setting):
        return _RigFile(Path(setting)).rig()
    if setting not in presets.PRESETS:
        raise InputError(f"collector.sensors: {_unknown(setting, presets.PRESETS)} Or name a rig file: ./rig.toml.")
    return presets.PRESETS[setting]


def _unknown(word: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(word).lower().rpartition(".")[2], known, 1)  # as in sensor.camera.rgb
    guess = f" Did you mean {close[0]}?" if close else ""
    return f"{str(word)[:70]!r} is not known.{guess} Use one of {', '.join(known)}."


def _keys_of(kind: type[msgspec.Struct]) -> dict[str, bool]:
    """Whether each is required."""
    fields = msgspec.structs.fields(kind)
    return {field.encode_name: field.required for field in fields if field.name not in _WORKED_OUT}


def _allowed(kind: type[msgspec.Struct], key: str) -> str:
    info = msgspec.inspect.type_info(kind)
    assert isinstance(info, msgspec.inspect.StructType)
    limits = next(field.type for field in info.fields if field.encode_name == key)
    if isinstance(limits, msgspec.inspect.LiteralType):
        return f"Use one of {', '.join(map(str, limits.values))}."
    if isinstance(limits, msgspec.inspect.IntType):
        return f"Use a whole number from {limits.ge} to {limits.le}, without quotes."
    if isinstance(limits, msgspec.inspect.FloatType):
        return f"Use a number from {limits.ge:g} to {limits.le:g}, without quotes."
    return f"It names a folder. {_NAME_RULE}" if key == "name" else "Use true or false."


class _RigFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is no file. Name a rig file, or one of {', '.join(presets.PRESETS)}.")
        self._text = files.user_text(path, _MAX_MIB)
        if re.search(r"^[\s\[]{0,80}(?:[\w\"' -]{1,80}\.){16}", self._text, re.MULTILINE):
            raise InputError(f"{path}: a key is nested too deeply. Check that it is the right file.")
        try:
            self._tables = tomli.loads(self._text)
        except (ValueError, RecursionError) as error:
            remedy = "Mend it there. Text needs quotes, and each sensor begins with [[sensors]]."
            raise InputError(f"{path} is not valid TOML: {error}. {remedy}") from error

    def _line_of(self, place: Place) -> int:
        """The parser keeps no positions, so this looks for the shortest beginning of the file that has the value."""
        lines = self._text.split("\n")

        def has_value(count: int) -> bool:
            for end in range(count, len(lines) + 1):  # the line may be part of a value that ends later
                for closing in ("", "]"):
                    try:
                        value: Any = tomli.loads("\n".join(lines[:end]) + f"\n{closing}")
                        for step in place:
                            value = value[step]
                    except tomli.TOMLDecodeError:
                        continue
                    except (LookupError, TypeError):
                        return False
                    return True
            return False

        return min(bisect_left(range(1, len(lines) + 1), True, key=has_value) + 1, len(lines))

    def _error(self, place: Place, message: str) -> InputError:
        return InputError(f"{self._path}, line {self._line_of(place)}: {message}")

    def _check_keys(self, place: Place, table: object, known: Collection[str]) -> dict[str, Any]:
        if not isinstance(table, dict):
            raise self._error(place, f"{place[0]} must be a table. Begin it with [twin] or [[sensors]].")
        for key in table:
            if key not in known and key in _TOP_KEYS and place:
                raise self._error((*place, key), f"{key} belongs to the whole rig. Move it above the first table.")
            if key not in known:
                raise self._error((*place, key), f"the key {_unknown(key, known)}")
        return table

    def _convert(self, place: Place, table: dict[str, Any], kind: type[T]) -> T:
        assert issubclass(kind, msgspec.Struct)
        if missing := [key for key, required in _keys_of(kind).items() if required and key not in table]:
            raise self._error(place, f"this sensor lacks {', '.join(missing)}. Add each as `{missing[0]} = ...`.")
        try:
            return msgspec.convert(table, kind)
        except msgspec.ValidationError as error:
            key = str(error).rpartition("`$.")[2].rstrip("`")
            message = f"{key} cannot be {str(table[key])[:70]!r}. {_allowed(kind, key)}"
            raise self._error((*place, key), message) from error

    def _sensor(self, place: Place, entry: object) -> AnySensor:
        name = entry.get("type") if isinstance(entry, dict) else None
        if not isinstance(entry, dict) or name is None:
            raise self._error(place, f'this sensor has no type. Add type = "rgb", or one of {", ".join(_TYPES)}.')
        if str(name) not in _TYPES:
            raise self._error((*place, "type"), f"the type {_unknown(name, _TYPES)}")
        kind = _TYPES[name]
        self._check_keys(place, entry, ["type", *_keys_of(kind)])
        for key, (limit, unit) in _MOUNT_LIMITS.items():
            if not isinstance(value := entry.get(key, 0), int | float) or not abs(value) <= limit:
                remedy = f"Use a number of {unit} from -{limit} to {limit}, without quotes."
                raise self._error((*place, key), f"{key} cannot be {str(value)[:70]!r}. {remedy}")
        sensor = self._convert(place, entry, kind)
        if isinstance(sensor, RigCamera) and sensor.width * sensor.height > MAX_PICTURE_PIXELS:
            message = f"{sensor.width}x{sensor.height} is over {MAX_PICTURE_PIXELS:,} pixels. Make the picture smaller."
            raise self._error((*place, "width"), message)
        if isinstance(sensor, RigCamera | RigLidar) and sensor.z <= 0:
            raise self._error((*place, "z"), "this sensor is in the ground. Give z as its height above the road.")
        if isinstance(sensor, RigLidar) and sensor.lower_fov_deg > sensor.upper_fov_deg:
            key = "lower_fov" if "lower_fov" in entry else "upper_fov"
            raise self._error((*place, key), "lower_fov is above upper_fov. Angles below the horizon are negative.")
        return sensor

    def _check_name(self, place: Place, sensor: AnySensor, taken: Collection[str]) -> None:
        """Names that differ only in case are one folder on some disks."""
        name = sensor.name.lower()
        if name in taken:
            raise self._error(place, f"two sensors are named {sensor.name}. Give each a name of its own.")
        if len(name) > _MAX_NAME_LENGTH:
            raise self._error(place, f"the name is too long. {_NAME_RULE}")
        if name.endswith(streams.AUGMENTED):
            raise self._error(place, f"only a twin's name ends in {streams.AUGMENTED}. Use another name, or [twin].")
        ours = presets.KNOWN_STREAMS.get(name)
        if ours and (ours.kind != sensor.kind or ours.name != sensor.name):
            raise self._error(place, f"the folder {ours.name}/ is for {ours.kind} in every route. Use another name.")

    def _base(self) -> Rig:
        name = self._tables.get("base")
        if name is None:
            return Rig(sensors=())
        if str(name) not in presets.PRESETS:
            raise self._error(("base",), f"the preset {_unknown(name, presets.PRESETS)}")
        return presets.PRESETS[name]

    def _sensors(self, base: Rig) -> list[AnySensor]:
        entries = self._tables.get("sensors", [])
        if not isinstance(entries, list):
            raise self._error(("sensors",), "each sensor is a table of its own. Begin it with [[sensors]].")
        found = [sensor for sensor in base.sensors if not sensor.stream.augmented]
        for number, entry in enumerate(entries):
            if len(found) == MAX_SENSORS:
                raise self._error(("sensors", number), f"a rig has at most {MAX_SENSORS} sensors. Remove some.")
            sensor = self._sensor(("sensors", number), entry)
            self._check_name(("sensors", number, "name"), sensor, {each.name.lower() for each in found})
            found.append(sensor)
        if not found:
            raise InputError(f"{self._path} holds no sensor. Add a [[sensors]] table, or a preset as `base`.")
        return found

    def _label_cameras(self, sensors: Sequence[AnySensor]) -> list[AnySensor]:
        """Each has the mount and the lens of a colour camera."""
        place, kinds = ("label_cameras",), self._tables.get("label_cameras", [])
        cameras = [sensor for sensor in sensors if isinstance(sensor, RgbCamera)]
        if not isinstance(kinds, list) or (kinds and not cameras):
            raise self._error(place, 'label_cameras copies colour cameras. Write it as ["depth"], or remove it.')
        found: list[AnySensor] = []
        for kind in kinds:
            if kind not in _LABEL_CAMERAS:
                raise self._error(place, f"the type {_unknown(kind, _LABEL_CAMERAS)}")
            for camera in cameras:
                name = kind + camera.name[3:] if re.match(r"rgb(_|$)", camera.name) else f"{camera.name}_{kind}"
                if len(name) > _MAX_NAME_LENGTH:
                    raise self._error(place, f"the name {name} would be too long. {_NAME_RULE}")
                sensor = msgspec.convert(msgspec.to_builtins(camera) | {"type": kind, "name": name}, _TYPES[kind])
                self._check_name(place, sensor, {each.name.lower() for each in (*sensors, *found)})
                found.append(sensor)
        return found

    def _twins(self, base: Rig, sensors: Sequence[AnySensor]) -> tuple[Twin | None, list[AnyCamera]]:
        cameras = {sensor.name: sensor for sensor in sensors if isinstance(sensor, AnyCamera)}
        if "twin" not in self._tables:
            return base.twin, [camera for camera in base.cameras if camera.twin_of]
        table = dict(self._check_keys(("twin",), self._tables["twin"], [*_keys_of(Twin), "cameras"]))
        names = table.pop("cameras", list(cameras))
        if not isinstance(names, list) or not names or not cameras:
            raise self._error(("twin",), 'a twin copies cameras. List them as cameras = ["front"], or remove it.')
        for name in names:
            if str(name) not in cameras:
                raise self._error(("twin", "cameras"), f"the camera {_unknown(name, cameras)}")
        twins = [twin_of(camera) for name, camera in cameras.items() if name in names]
        return self._convert(("twin",), msgspec.to_builtins(base.twin or {}) | table, Twin), twins

    def rig(self) -> Rig:
        tables, base = self._check_keys((), self._tables, _TOP_KEYS), self._base()
        rate_hz = tables.get("rate_hz", base.rate_hz)
        if rate_hz not in RATES_HZ:
            rates = ", ".join(map(str, RATES_HZ))
            message = f"rate_hz cannot be {str(rate_hz)[:70]!r}. A frame is 1 to 10 ticks at 20 Hz: use one of {rates}."
            raise self._error(("rate_hz",), message)
        birds_eye = tables.get("birds_eye", base.birds_eye)
        if not isinstance(birds_eye, bool):
            raise self._error(("birds_eye",), "birds_eye is true or false, without quotes.")
        sensors = self._sensors(base)
        sensors += self._label_cameras(sensors)
        twin, twins = self._twins(base, sensors)
        rig = replace(base, name="", rate_hz=int(rate_hz), sensors=(*sensors, *twins), twin=twin, birds_eye=birds_eye)
        last_sensor = "sensors", len(tables.get("sensors", ())) - 1
        last: Place = next(((key,) for key in ("twin", "label_cameras") if key in tables), last_sensor)
        if len(rig.sensors) > MAX_SENSORS:
            raise self._error(last, f"with these copies, the rig has over {MAX_SENSORS} sensors. Remove some.")
        if (pixels := sum(camera.width * camera.height for camera in rig.cameras)) > MAX_RIG_PIXELS:
            message = f"the cameras have {pixels:,} pixels together, and the limit is {MAX_RIG_PIXELS:,}."
            raise self._error(last, f"{message} Use fewer or smaller ones.")
        return rig
