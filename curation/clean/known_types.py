"""The message types that `clean` knows, and the fields of each that are known to be safe.

Fields are listed by name, so one that a bag's own definition adds to a known type is not written.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from curation.clean.columns import Column
from curation.clean.privacy.names import has_word, words_of
from curation.clean.reading.channels import Channel
from curation.clean.results import Kind


class Poses(NamedTuple):
    """The columns in which a type has positions. With `links`, each is a transform from a parent frame to a child."""

    position: str
    rotation: str
    frame: str = "header.frame_id"
    child: str = "child_frame_id"
    links: bool = False

    @property
    def positions(self) -> list[str]:
        return [f"{self.position}.{axis}" for axis in "xyz"]

    @property
    def rotations(self) -> list[str]:
        return [f"{self.rotation}.{axis}" for axis in "xyzw"]

    @property
    def columns(self) -> list[str]:
        return [*self.positions, *self.rotations]


class KnownType(NamedTuple):
    kind: Kind
    numbers: str = ""  # a pattern of the columns
    names: str = ""  # likewise, of text that names a frame or a format
    payload: tuple[str, ...] = ()  # the fields that become files under media/
    poses: Poses | None = None  # their columns are known too
    topic_words: str = ""  # if the type says nothing of its content, the topic must have one of these words


HEADER_NUMBERS = r"header\.(stamp|seq)|stamp|timestamp"
HEADER_NAMES = r"(header\.)?frame_id"
_TWIST = r"(linear|angular)\.[xyz]"
_DRIVE = "(steering_angle|steering_angle_velocity|speed|acceleration|jerk)"
_CONTROL = "(throttle|steer|brake|hand_brake|reverse|gear|manual_gear_shift)"
_SWEEP = "angle_(min|max|increment)|time_increment|scan_time|range_(min|max)"
_CLOUD = "height|width|is_bigendian|point_step|row_step|is_dense|point_stride"
_DBW_STATE = "enabled|override|driver|timeout|fault_(wdc|bus[12]?|ch[12]|calibration|power)"
_PEDAL = f"(pedal|torque)_(input|cmd|output)|{_DBW_STATE}"


def _pose(prefix: str, frame: str = "header.frame_id") -> Poses:
    return Poses(f"{prefix}position", f"{prefix}orientation", frame)


def _links(prefix: str, frame: str = "header.frame_id", child: str = "child_frame_id") -> Poses:
    return Poses(f"{prefix}translation", f"{prefix}rotation", frame, child, links=True)


_IMAGE = KnownType("camera", "height|width|is_bigendian|step|pts|flags", "encoding|format", ("data",))
_CALIBRATION = KnownType(
    "signal", r"height|width|[dkrpDKRP]|binning_[xy]|roi\.([xy]_offset|height|width|do_rectify)", "distortion_model"
)
_TF = KnownType(
    "signal",
    r"transforms\.header\.(stamp|seq)",
    poses=_links("transforms.transform.", "transforms.header.frame_id", "transforms.child_frame_id"),
)
_FIX = KnownType("gnss")
_AUDIO_INFO = KnownType("signal", "channels|sample_rate|bitrate", "(sample|coding)_format")
_SCALARS = "Bool Float32 Float64 Int8 Int16 Int32 UInt8 UInt16 UInt32"
# There is no array of numbers here. Nothing says what each of its elements is, and one may be a latitude.
_VECTOR_SIGNALS = "velocity vel accel acceleration rpy gyro mag magnetometer magnetic"
_SIGNALS = f"""
    {_VECTOR_SIGNALS} speed speeds speedometer twist accelerator steer steering throttle brake braking gear rpm torque
    pedal clutch yaw pitch roll indicator blinker wiper voltage temperature dbw
"""

_TYPES = {
    "sensor_msgs/Imu": KnownType(
        "imu", r"orientation(\.[xyzw]|_covariance)|(angular_velocity|linear_acceleration)(\.[xyz]|_covariance)"
    ),
    "sensor_msgs/MagneticField": KnownType("signal", r"magnetic_field(\.[xyz]|_covariance)"),
    "sensor_msgs/Temperature": KnownType("signal", "temperature|variance"),
    "sensor_msgs/FluidPressure": KnownType("signal", "fluid_pressure|variance"),
    "sensor_msgs/RelativeHumidity": KnownType("signal", "relative_humidity|variance"),
    "sensor_msgs/Illuminance": KnownType("signal", "illuminance|variance"),
    "sensor_msgs/Range": KnownType("signal", "radiation_type|field_of_view|(min_|max_)?range|variance"),
    "sensor_msgs/JointState": KnownType("signal", "position|velocity|effort", "name"),
    "sensor_msgs/BatteryState": KnownType(
        "signal", "(cell_)?(voltage|temperature)|current|charge|(design_)?capacity|percentage|present"
    ),
    "sensor_msgs/CameraInfo": _CALIBRATION,
    "sensor_msgs/Image": _IMAGE,
    "sensor_msgs/CompressedImage": _IMAGE,
    "sensor_msgs/PointCloud2": KnownType("lidar", _CLOUD, payload=("data", "fields")),
    "sensor_msgs/PointCloud": KnownType("lidar", payload=("points", "channels")),
    "sensor_msgs/LaserScan": KnownType("lidar", _SWEEP, payload=("ranges", "intensities")),
    "sensor_msgs/MultiEchoLaserScan": KnownType("lidar", rf"{_SWEEP}|(ranges|intensities)\.echoes"),
    "sensor_msgs/NavSatFix": _FIX,
    "gps_msgs/GPSFix": _FIX,
    "gps_common/GPSFix": _FIX,
    "velodyne_msgs/VelodyneScan": KnownType("lidar", payload=("packets",)),
    "radar_msgs/RadarScan": KnownType("radar", r"returns\.(range|azimuth|elevation|doppler_velocity|amplitude)"),
    "radar_msgs/RadarTracks": KnownType(
        "radar", r"tracks\.((position|velocity|acceleration|size)(\.[xyz]|_covariance)|classification)"
    ),
    "nav_msgs/Odometry": KnownType(
        "odometry", rf"twist\.twist\.{_TWIST}|(pose|twist)\.covariance", poses=_pose("pose.pose.")
    ),
    "geometry_msgs/PoseStamped": KnownType("signal", poses=_pose("pose.")),
    "geometry_msgs/PoseWithCovarianceStamped": KnownType("signal", r"pose\.covariance", poses=_pose("pose.pose.")),
    "geometry_msgs/TransformStamped": KnownType("signal", poses=_links("transform.")),
    "tf2_msgs/TFMessage": _TF,
    "tf/tfMessage": _TF,
    "can_msgs/Frame": KnownType("signal", "id|is_rtr|is_extended|is_error|dlc"),
    "rosgraph_msgs/Clock": KnownType("signal", "clock"),
    "ackermann_msgs/AckermannDrive": KnownType("signal", _DRIVE),
    "ackermann_msgs/AckermannDriveStamped": KnownType("signal", rf"drive\.{_DRIVE}"),
    "carla_msgs/CarlaEgoVehicleControl": KnownType("signal", _CONTROL),
    "carla_msgs/CarlaEgoVehicleStatus": KnownType(
        "signal", rf"velocity|acceleration\.{_TWIST}|orientation\.[xyzw]|control\.{_CONTROL}"
    ),
    "ffmpeg_image_transport_msgs/FFMPEGPacket": _IMAGE,
    "foxglove/RawImage": _IMAGE,
    "foxglove/CompressedImage": _IMAGE,
    "foxglove/CompressedVideo": _IMAGE,
    "foxglove/CameraCalibration": _CALIBRATION,
    "foxglove/PointCloud": KnownType("lidar", _CLOUD, payload=("data", "fields")),
    "foxglove/LaserScan": KnownType("lidar", "(start|end)_angle", payload=("ranges", "intensities")),
    "foxglove/LocationFix": _FIX,
    "foxglove/PoseInFrame": KnownType("signal", poses=_pose("pose.", "frame_id")),
    "foxglove/FrameTransform": KnownType("signal", poses=_links("", "parent_frame_id")),
    "foxglove/FrameTransforms": KnownType(
        "signal",
        r"transforms\.timestamp",
        poses=_links("transforms.", "transforms.parent_frame_id", "transforms.child_frame_id"),
    ),
    **{
        f"{package}/CustomMsg": KnownType(
            "lidar", r"timebase|point_num|lidar_id|points\.([xyz]|offset_time|reflectivity|tag|line)"
        )
        for package in ("livox_ros_driver", "livox_ros_driver2")
    },
    **{
        f"{package}/{name}": KnownType("signal", numbers)
        for package in ("autoware_vehicle_msgs", "autoware_auto_vehicle_msgs")
        for name, numbers in {
            "VelocityReport": "(longitudinal|lateral)_velocity|heading_rate",
            "SteeringReport": "steering_tire_angle",
            "ControlModeReport": "mode",
            **dict.fromkeys(("GearReport", "TurnIndicatorsReport", "HazardLightsReport"), "report"),
        }.items()
    },
    **{
        f"{package}/{name}": KnownType("signal", numbers)
        for package in ("dbw_mkz_msgs", "dbw_ford_msgs", "dbw_fca_msgs", "dbw_polaris_msgs")
        for name, numbers in {
            "SteeringReport": rf"steering_wheel_(angle|angle_cmd|cmd|cmd_type|torque)|speed|{_DBW_STATE}",
            "GearReport": rf"(state|cmd)\.gear|{_DBW_STATE}",
            "BrakeInfoReport": r"(brake|wheel)_torque_(request|actual)|accel_over_ground|abs_active|stationary",
            "FuelLevelReport": "fuel_level",
            "BrakeReport": _PEDAL,
            "ThrottleReport": _PEDAL,
            "WheelSpeedReport": "(front|rear)_(left|right)",
        }.items()
    },
    **{f"std_msgs/{name}": KnownType("signal", "data", topic_words=_SIGNALS) for name in _SCALARS.split()},
    **{
        f"geometry_msgs/{name}": KnownType("signal", numbers, topic_words=_SIGNALS)
        for name, numbers in {
            "Twist": _TWIST,
            "TwistStamped": rf"twist\.{_TWIST}",
            "TwistWithCovarianceStamped": rf"twist\.(twist\.{_TWIST}|covariance)",
            "Accel": _TWIST,
            "AccelStamped": rf"accel\.{_TWIST}",
            "AccelWithCovarianceStamped": rf"accel\.(accel\.{_TWIST}|covariance)",
        }.items()
    },
    "geometry_msgs/Vector3": KnownType("signal", "[xyz]", topic_words=_VECTOR_SIGNALS),
    "geometry_msgs/Vector3Stamped": KnownType("signal", r"vector\.[xyz]", topic_words=_VECTOR_SIGNALS),
}
_QUALIFIERS = """
    vehicle ego can wheel wheels tire engine motor battery front rear left right turn longitudinal lateral linear
    angular angle rate field pressure level percent cmd command target current actual measured estimated filtered raw
    data value status state report feedback stamped with covariance out mps kmh kph kmph mph km h m s deg rad
    unstamped smoothed nav teleop joy free imu enabled
"""
# Topics of these types have many publishers or sources, so they have neither a period nor an order.
_SHARED = "Log DiagnosticArray ParameterEvent Marker MarkerArray Clock"


def _names_signal(topic: str, signals: str) -> bool:
    """Its last part says only what the signal is, as in `/vehicle/steering_angle` or `/brake/status`."""
    last_two = "/".join(topic.split("/")[-2:])
    words = set(words_of(topic.rpartition("/")[2]).split())
    return has_word(last_two, signals) and words <= {*_SIGNALS.split(), *_QUALIFIERS.split()}


def _short(kind: str) -> str:
    return re.sub(r"^foxglove(\.|_msgs/)", "foxglove/", kind.replace("/msg/", "/"))


def known_type(channel: Channel) -> KnownType | None:
    known = _AUDIO_INFO if channel.type.endswith("/AudioInfo") else _TYPES.get(_short(channel.type))
    return None if known and known.topic_words and not _names_signal(channel.topic, known.topic_words) else known


def pictures_in(columns: Sequence[Column]) -> list[str]:
    """The bytes of pictures inside another type, such as a detection's crop. Nothing screens them."""
    names = {column.name for column in columns}
    parents = (column.name.removesuffix("data") for column in columns if column.item == pa.large_binary())
    return [f"{each}data" for each in parents if names & {f"{each}format", f"{each}encoding"}]


def is_can(channel: Channel) -> bool:
    """Many drivers have a type of their own for CAN frames."""
    return has_word(channel.type, "can socketcan") and has_word(channel.type, "frame")


def is_shared(channel: Channel) -> bool:
    known = known_type(channel)
    links = bool(known and known.poses and known.poses.links)
    return links or is_can(channel) or re.split("[./]", channel.type)[-1] in _SHARED.split()


def kind_of(channel: Channel) -> Kind:
    if known := known_type(channel):
        return known.kind
    name = re.split("[./]", channel.type)[-1]
    return "audio" if has_word(name, "audio") and not has_word(name, "info") else "signal"
