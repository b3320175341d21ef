"""What `select` and `label` see of a collected route or a cleaned bag."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from routestore.frames.rig import RigCamera
from routestore.situations import Situation

ActorClass = Literal["vehicle", "bicycle", "walker", "static"]
Signal = Literal["none", "green", "yellow", "red", "stop"]
LINCOLN_HALF_SIZE_M = (2.45, 1.05)  # length and width; for a recording that does not say what its ego is


class Actor(Struct, frozen=True, gc=False):
    """In the ego frame: metres, x forward, y right, z up. The yaw is in radians, positive to the right."""

    id: int
    kind: ActorClass
    position: tuple[float, float, float]  # of its origin
    extent: tuple[float, float, float]  # half sizes
    yaw: float
    speed_mps: float  # along its own heading
    acceleration_mps2: float = 0.0  # along its own heading, since the last frame that was read
    yaw_rate_rps: float = 0.0  # over the ground, positive to the right
    visibility: float | None = None  # the share of it that the rig's cameras show


class Frame(Struct, frozen=True, kw_only=True, gc=False):
    """One instant. None means that the recording does not say."""

    index: int
    speed_mps: float | None = None
    acceleration_mps2: float | None = None  # forward
    yaw_rate_rps: float | None = None  # positive to the right
    junction: bool | None = None
    signal: Signal | None = None  # the next light or stop sign in sight that applies to the ego
    signal_m: float | None = None  # how far off its stop line is
    stop_lines: tuple[tuple[float, float], ...] = ()  # of every light and stop sign in sight, in the ego frame
    speed_limit_mps: float | None = None
    path: tuple[tuple[float, float], ...] = ()  # the lane that the route follows, from the ego on, in the ego frame
    actors: tuple[Actor, ...] = ()
    tags: tuple[str, ...] = ()  # failure modes of the sensors, such as V_BLUR
    tag_confidence: float = 0.0
    flags: tuple[str, ...] = ()  # why cleaning flagged this instant for review
    ego_half_size_m: tuple[float, float] = LINCOLN_HALF_SIZE_M


class Recording(Protocol):
    """Frames are numbered from 0 and evenly spaced. Making one is cheap, and it pickles."""

    @property
    def kind(self) -> Literal["route", "bag"]: ...
    @property
    def name(self) -> str: ...
    @property
    def folder(self) -> Path: ...
    @property
    def period_s(self) -> float: ...
    @property
    def length(self) -> int: ...
    @property
    def lead_in_frames(self) -> int:
        """How many of its first frames a student drove. They must not be trained on."""

    @property
    def situation(self) -> Situation:
        """Town, sky and daytime, as far as they are known. Never the staged hazard."""

    @property
    def camera(self) -> RigCamera | None:
        """The one that `picture` gives, if its calibration is known."""

    def frames(self, step: int = 1) -> Iterator[Frame]:
        """Every `step`-th frame, in bounded memory."""

    def picture(self, index: int) -> Path | None:
        """The front camera's JPEG or PNG file, if that frame has one."""
