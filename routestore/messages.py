"""What the daemon and its children tell each other: JSON lines on the child's standard input, which is a socket."""

import os
from collections.abc import Iterator
from typing import Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from routestore.records import Finding, ServerFacts, Verdict
from routestore.routes import Route

DrivePhase = Literal["loading", "preparing", "driving", "cleaning"]
_Settings = TypeVar("_Settings", bound=Struct)


class _Message(Struct, frozen=True, tag=True):
    pass


class Connect(_Message, frozen=True):
    """The first message to a collector."""

    port: int
    tm_port: int
    first_contact: str  # the file for the results of that check


class DriveJob(_Message, frozen=True):
    name: str
    route: Route
    attempt: int
    seed: int
    out: str
    maps: str = ""  # the folder that keeps each town's OpenDRIVE


class Ready(_Message, frozen=True):
    server: ServerFacts


class DriveProgress(_Message, frozen=True):
    phase: DrivePhase
    frames: int


class Warned(_Message, frozen=True):
    """Something that the user should know, and that stops nothing. `event` names it in the log."""

    event: str
    message: str


class Driven(_Message, frozen=True):
    frames: int


class Failed(_Message, frozen=True):
    """After `unplannable` the collector takes another job. After the others it exits.

    `external` is an error of the user's own collector, and `error` one of ours.
    """

    kind: Literal["setup", "unplannable", "external", "error"]
    message: str


class Listening(_Message, frozen=True):
    """A scorer has started, and takes requests."""


class ScoreRequest(_Message, frozen=True):
    staged: str
    accepted: str  # where it goes if fit to train on
    rejected: str
    smoke: bool  # whether a drive that is not accepted also gets the smoke check
    task: int | None = None  # of an array, whose index lists the route


class SmokeRequest(_Message, frozen=True):
    """Check the frames so far of a route that is still being driven."""

    staged: str


class Scored(_Message, frozen=True):
    """An accepted or rejected route is in its place by now."""

    verdict: Verdict
    smoke: tuple[Finding, ...] = ()
    server_at_fault: bool = False
    rejected_recoveries: tuple[str, ...] = ()  # of a student's drive: their folders in rejected/


class SmokeChecked(_Message, frozen=True):
    findings: tuple[Finding, ...]


class Deferred(_Message, frozen=True):
    """The file system refused. The route is untouched, and can be scored later."""

    message: str
    errno: int
    whole: bool = False  # it has passed the checks, and only its publication failed


Message = (
    Connect
    | DriveJob
    | Ready
    | DriveProgress
    | Warned
    | Driven
    | Failed
    | Listening
    | ScoreRequest
    | SmokeRequest
    | Scored
    | SmokeChecked
    | Deferred
)
_decoder: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)
decode = _decoder.decode


def encode(message: Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"


class DaemonConnection(Generic[_Settings]):
    """A child's end of its socket to the daemon. The first line holds the child's settings."""

    def __init__(self, settings_type: type[_Settings]) -> None:
        # Moved off descriptor 0, so that no library or grandchild can read from it or keep it open.
        descriptor = os.dup(0)
        with open(os.devnull) as null:
            os.dup2(null.fileno(), 0)
        self._in = os.fdopen(descriptor, "rb")
        self.settings = msgspec.json.decode(self._in.readline(), type=settings_type)

    def __iter__(self) -> Iterator[Message]:
        return map(decode, self._in)

    def send(self, message: Message) -> None:
        data = encode(message)
        while data:
            data = data[os.write(self._in.fileno(), data) :]
