"""Which trainers can read a rig's routes. Their loaders assume a rate and a calibration, and check neither."""

from routestore.display.text import count
from routestore.frames import presets
from routestore.frames.rig import Rig, RigLidar


def _lacks(rig: Rig, preset: Rig) -> list[str]:
    """The preset's streams that the rig does not have in the same form."""
    own = {sensor.name: sensor for sensor in rig.sensors}
    turns_alike = bool(rig.twin and preset.twin and rig.twin.pivot_x == preset.twin.pivot_x)
    lacking = []
    for sensor in preset.sensors:
        found = own.get(sensor.name)
        is_same = isinstance(found, RigLidar) if isinstance(sensor, RigLidar) else found == sensor
        if not is_same or (sensor.stream.augmented and not turns_alike):
            lacking.append(sensor.name)
    return lacking + [stream.name for stream in preset.birds_eye_streams if stream not in rig.birds_eye_streams]


def note(rig: Rig, vehicle: str = "") -> str:
    """For the start of a run."""
    sensors = f"{count(len(rig.sensors), 'sensor')} at {rig.rate_hz} Hz"
    opening = f"The rig `{rig.name}` has {sensors}." if rig.name else f"The rig has {sensors}."
    if _lacks(rig, presets.CAMERA):
        verdict = "SimLingo and carla_garage cannot: they need the cameras of collector.sensors = simlingo or garage."
    elif rig.rate_hz != presets.CAMERA.rate_hz:
        verdict = "SimLingo and carla_garage would load it and learn wrong waypoints, since they assume 4 Hz."
    elif _lacks(rig, presets.SIMLINGO):
        verdict = "So can SimLingo. carla_garage cannot: it needs collector.sensors = garage."
    elif _lacks(rig, presets.GARAGE):
        verdict = "So can SimLingo, and carla_garage with its semantic, depth and bird's-eye tasks off."
    else:
        verdict = "So can SimLingo and carla_garage."
    if vehicle and verdict.startswith("So can"):
        verdict += " Both assume the Lincoln's camera height and size."
    return f"{opening} Any trainer can read it through routewarden.open. {verdict}"
