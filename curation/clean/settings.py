"""The settings of `clean`."""

from typing import Annotated, Literal

from msgspec import Meta

from routestore.settings import PATH, SettingsTable

Signal = Literal["speed_mps", "acceleration_mps2", "yaw_rate_rps"]
Share = Annotated[float, Meta(ge=0, le=1)]


class KnownClock(SettingsTable, frozen=True):
    """What the user knows of one sensor's clock: its offset and skew, or the latency that lets them be measured."""

    topic: str
    offset_ns: Annotated[int, Meta(ge=-(2**62), le=2**62)] | None = None  # ahead of the recorder, at the first stamp
    skew_ppm: Annotated[float, Meta(ge=-1e5, le=1e5)] = 0.0
    latency_ns: Annotated[int, Meta(ge=0, le=10**11)] | None = None  # the shortest, from stamp to recorder


class ClockSettings(SettingsTable, frozen=True):
    tolerance_ms: Annotated[float, Meta(gt=0, le=1e6, description="Largest residual of an aligned clock.")] = 5.0
    max_latency_ms: Annotated[
        float, Meta(ge=0, le=1e9, description="A lag up to this may be latency, so it is reported and not corrected.")
    ] = 10_000.0
    known: Annotated[
        tuple[KnownClock, ...],
        Meta(description="Tables with `topic` and either `offset_ns` and `skew_ppm`, or `latency_ns`."),
    ] = ()


class NormaliseSettings(SettingsTable, frozen=True):
    pictures: Annotated[bool, Meta(description="Also write each picture as RGB in [-1, 1].")] = False
    imu: Annotated[bool, Meta(description="Add IMU columns in [-1, 1] to the aligned table.")] = False
    lidar: Annotated[bool, Meta(description="Add each point's range on a log scale in [0, 1].")] = False
    acceleration_mps2: Annotated[float, Meta(gt=0, le=1e6, description="The acceleration that becomes 1.")] = 20.0
    angular_rate_rps: Annotated[float, Meta(gt=0, le=1e6, description="The angular rate that becomes 1.")] = 2.0
    range_m: Annotated[float, Meta(gt=0, le=1e6, description="The lidar range that becomes 1.")] = 200.0


class TagSettings(SettingsTable, frozen=True):
    sharpness: Annotated[float, Meta(ge=0, le=2, description="V_BLUR below this. A crisp picture has about 1.")] = 0.7
    brightness: Annotated[Share, Meta(description="V_LOWLUX below this mean grey level.")] = 0.15
    points_share: Annotated[Share, Meta(description="L_SPARSE below this share of the lidar's usual returns.")] = 0.5
    intensity_share: Annotated[Share, Meta(description="L_LOWLUX below this share of its usual intensity.")] = 0.5
    min_points: Annotated[int, Meta(ge=0, description="L_SPARSE below this many returns, whatever is usual.")] = 0
    min_intensity: Annotated[
        float, Meta(ge=0, description="L_LOWLUX below this mean intensity in the lidar's unit, whatever is usual.")
    ] = 0.0
    every_picture: Annotated[
        bool, Meta(description="Decode every picture for tagging, and not just as many as it takes.")
    ] = False


def _check_words(words: tuple[str, ...]) -> None:
    if not words or not all(any(map(str.isalnum, each)) for each in words):
        raise ValueError("a rule needs words, each with a letter or a digit")


class SignalRule(SettingsTable, frozen=True):
    """A label with one of `words` needs `signal` to reach the bounds at some moment of its span."""

    words: tuple[str, ...]
    signal: Signal
    at_least: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        _check_words(self.words)
        if self.at_least is None and self.at_most is None:
            raise ValueError("a signal rule needs at_least or at_most")


class ZoneRule(SettingsTable, frozen=True):
    """A label with one of `words` is suspect inside a polygon of the kind `zone`."""

    words: tuple[str, ...]
    zone: str

    def __post_init__(self) -> None:
        _check_words(self.words)


class LabelRuleSettings(SettingsTable, frozen=True):
    file: Annotated[str, Meta(extra=PATH, description="Labels to check, as JSON lines.")] = ""
    topics: Annotated[
        tuple[str, ...], Meta(description="Patterns of topics whose text messages are labels to check.")
    ] = ("*label*", "*annotation*")
    map: Annotated[
        str, Meta(extra=PATH, description="GeoJSON polygons in the odometry's frame, each with a `kind`.")
    ] = ""
    signal_rules: Annotated[
        tuple[SignalRule, ...], Meta(description="Tables with `words`, `signal`, and `at_least` or `at_most`.")
    ] = (
        SignalRule(
            words=("emergency braking", "emergency brake", "hard braking"), signal="acceleration_mps2", at_most=-3.0
        ),
        SignalRule(words=("accelerating",), signal="acceleration_mps2", at_least=0.2),
        SignalRule(words=("standstill", "ego stopped", "ego parked"), signal="speed_mps", at_least=-0.3, at_most=0.3),
        SignalRule(words=("turning left", "left turn"), signal="yaw_rate_rps", at_least=0.05),
        SignalRule(words=("turning right", "right turn"), signal="yaw_rate_rps", at_most=-0.05),
    )
    zone_rules: Annotated[tuple[ZoneRule, ...], Meta(description="Tables with `words` and `zone`.")] = (
        ZoneRule(words=("parked",), zone="crosswalk"),
        ZoneRule(words=("parked",), zone="junction"),
    )


class PrivacySettings(SettingsTable, frozen=True):
    key_file: Annotated[
        str,
        Meta(
            extra=PATH,
            description="The secret behind pseudonyms. By default $ROUTEWARDEN_KEY, or else a random key that is made "
            "once in your config folder.",
        ),
    ] = ""
    pictures: Annotated[
        Literal["screened", "faces", "all"],
        Meta(description="Pictures to write: those screened for faces and plates, for faces at least, or all."),
    ] = "screened"
    face_model: Annotated[str, Meta(extra=PATH, description="An ONNX face detector.")] = ""
    plate_model: Annotated[str, Meta(extra=PATH, description="An ONNX plate detector.")] = ""
    boxes: Annotated[str, Meta(extra=PATH, description="Boxes to blur, as JSON lines.")] = ""
    min_score: Annotated[float, Meta(gt=0, lt=1, description="A detection from this score on is blurred.")] = 0.2
    gnss: Annotated[bool, Meta(description="Write GNSS tracks, and leave poses and transforms where they are.")] = False
    audio: Annotated[bool, Meta(description="Write audio, which may hold speech.")] = False
    keep: Annotated[
        tuple[str, ...], Meta(description="`topic:field` patterns to write besides those known to be safe.")
    ] = ()
    names: Annotated[
        tuple[str, ...],
        Meta(description="Patterns of the parts of topic, type, field and frame names to write without a pseudonym."),
    ] = ()
    drop: Annotated[tuple[str, ...], Meta(description="`topic:field` patterns to leave out as well.")] = ()


class CleanSettings(SettingsTable, frozen=True):
    """The [clean] table."""

    rate_hz: Annotated[float, Meta(ge=0.01, le=1000, description="Rate of the common timeline.")] = 10.0
    max_gap_periods: Annotated[
        float, Meta(ge=1, le=1e6, description="A stream is masked where two messages are more periods apart than this.")
    ] = 2.5
    definitions: Annotated[
        str, Meta(extra=PATH, description="A folder with `PACKAGE/msg/TYPE.msg` files, for types that a bag lacks.")
    ] = ""
    speed: Annotated[str, Meta(description="`topic:field` of the vehicle's speed. By default it is looked for.")] = ""
    speed_unit: Annotated[Literal["m/s", "km/h", "mph"], Meta(description="The unit of `clean.speed`.")] = "m/s"
    odometry: Annotated[
        str, Meta(description="Topic of the vehicle's own odometry or pose. By default it is looked for.")
    ] = ""
    camera: Annotated[
        str, Meta(description="Topic of the picture that `select` and `label` see. By default the front camera's.")
    ] = ""
    clocks: ClockSettings = ClockSettings()
    normalise: NormaliseSettings = NormaliseSettings()
    tags: TagSettings = TagSettings()
    labels: LabelRuleSettings = LabelRuleSettings()
    privacy: PrivacySettings = PrivacySettings()
