"""Takes the calibration out of the JSON text in which an Ouster lidar describes itself.

The rest of that text has serial numbers and network addresses.
"""

import re
from typing import Any

import msgspec

_TABLES = re.compile(r"(beam|imu|lidar)_intrinsics|(lidar_)?data_format|sensor_info|config_params")
_NUMBERS = re.compile(
    r"beam_(altitude|azimuth)_angles|lidar_origin_to_beam_origin_mm|(beam_to_lidar|imu_to_sensor|lidar_to_sensor)"
    r"_transform|columns_per_(frame|packet)|pixels_per_column|pixel_shift_by_row|(column|azimuth)_window|fps"
)
_NAMES = {
    "lidar_mode": r"\d{3,4}x\d\d?",
    "prod_line": r"OS-(\d|DOME)-\d{2,3}(-[A-Z]{1,2}\d?)?",
    "udp_profile_lidar": r"LEGACY|(FUSA_)?RNG\d\d(_(RFL|SIG|NIR)\d\d?)+(_DUAL)?",
    "udp_profile_imu": "LEGACY",
}


def is_setting(key: str, value: Any) -> bool:
    if isinstance(value, str):
        return key in _NAMES and bool(re.fullmatch(_NAMES[key], value))
    items = value if isinstance(value, list) else [value]
    return bool(_NUMBERS.fullmatch(key)) and all(isinstance(item, int | float) for item in items)


def _settings(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if is_setting(key, value)}


def calibration(text: str) -> str | None:
    """JSON in the same layout, or None if the text is no such description."""
    try:
        whole = msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return None
    tables = {key: _settings(each) for key, each in whole.items() if _TABLES.fullmatch(key) and isinstance(each, dict)}
    found = _settings(whole) | tables
    return (
        msgspec.json.encode(found).decode() if "beam_altitude_angles" in found.get("beam_intrinsics", found) else None
    )
