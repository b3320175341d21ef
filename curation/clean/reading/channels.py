"""What the readers of all storage formats have in common."""

from collections import Counter
from dataclasses import dataclass

from rosbags.typesys.msg import normalize_msgtype

MAX_CHUNK_BYTES = 1 << 30


class BagError(Exception):
    """Says what is wrong with a file, in our own words: a library's may quote the bag."""


@dataclass(frozen=True, eq=False)
class Channel:
    """The messages of one type on one topic."""

    topic: str
    type: str
    definition: bytes  # empty if the file has none
    encoding: str  # of the messages, such as "cdr", "ros1", "protobuf" or "json"


Payload = bytes | memoryview
Message = tuple[Channel, int, Payload]  # with the recorder's time


class BagContents:
    """What the files of a bag declare. It fills up while they are read."""

    def __init__(self) -> None:
        self.channels: dict[tuple[str, str], Channel] = {}
        self.counts: Counter[Channel] = Counter()
        self.records: Counter[str] = Counter()  # those that are no messages: attachments and metadata

    def channel(self, topic: str, kind: str, definition: bytes, encoding: str) -> Channel:
        """The same object for the same topic and type, in every file of the bag."""
        if kind and encoding in ("cdr", "ros1"):
            kind = normalize_msgtype(kind)
        return self.channels.setdefault((topic, kind), Channel(topic, kind, definition, encoding))
