"""Whether a route's frames are whole: every stream paired up, every file decoded."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore import manifest
from routestore.frames import box_sizes, decoding, folders, labels
from routestore.frames.clock import FRAME_S
from routestore.frames.presets import KNOWN_STREAMS
from routestore.frames.streams import (
    BOXES,
    LIDAR,
    MAX_PIXEL_VALUES,
    MEASUREMENTS,
    REQUIRED,
    RGB,
    RGB_AUGMENTED,
    FrameStream,
    file_name,
)
from routestore.records import Finding
from scoring import clouds, hard_stops, pictures
from scoring.motion import EgoTrack

T = TypeVar("T")

_STILL_MAP_FRAMES = round(10 / FRAME_S)  # seen from above, a plain straight road does look the same for a while


class DecodedFrames:
    """Decodes the first `count` frames of every stream, one file at a time.

    `track` is None unless all measurements could be read. Missing files are left for `folders.pair_frames` to report.
    `stop_signs` holds the boxes of that class, by frame, and `digests` the checksum of each file as it was read.
    `boxes_at_hard_stops` holds all boxes of the frames around each hard stop.
    """

    def __init__(
        self, folder: Path, streams: dict[str, list[str]], count: int, lidar_range_m: float = clouds.ANY_RANGE_M
    ) -> None:
        self.stop_signs: dict[int, list[labels.BoxLabel]] = {}
        self.boxes_at_hard_stops: dict[int, list[labels.BoxLabel]] = {}
        self.digests: manifest.Digests = {}
        self._near_vehicles: dict[int, list[labels.BoxLabel]] = {}
        self._folder = folder
        self._streams = streams
        self._count = count
        self._first: dict[tuple[str, str], Finding] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()
        frames = [frame for _, _, _, frame in self._decoded(MEASUREMENTS.name, decoding.measurement)]
        self.track = EgoTrack(frames) if frames and len(frames) == count else None
        self._cameras(RGB, RGB_AUGMENTED)
        self._boxes()
        self._lidar(lidar_range_m)
        for stream in sorted(streams.keys() - {stream.name for stream in (*REQUIRED, BOXES, LIDAR)}):
            self._other(stream)

    @property
    def faults(self) -> list[tuple[Finding, int]]:
        """For each kind of fault in each stream: a finding that names the first file, and how many files have it."""
        counted = ((first, self._repeats[key]) for key, first in self._first.items())
        return [
            (Finding(first.kind, first.message + (f" ({count} files)" if count > 1 else ""), first.file), count)
            for first, count in counted
        ]

    def _note(self, kind: str, message: str, file: str) -> None:
        key = kind, file.partition("/")[0]
        self._first.setdefault(key, Finding(kind, message, file))
        self._repeats[key] += 1

    def _decoded(self, stream: str, decode: Callable[[bytes], T]) -> Iterator[tuple[int, str, bytes, T]]:
        names = self._streams.get(stream, [])
        suffix, present = folders.suffix_of(stream, names), set(names)
        for index in range(self._count):
            if (name := file_name(index, suffix)) not in present:
                continue
            file = f"{stream}/{name}"
            try:
                data = decoding.read(f"{self._folder}/{file}")
                self.digests[file] = manifest.digest_of(data)
                value = decode(data)
            except msgspec.ValidationError as error:
                self._note("bad_field", str(error), file)
            except (OSError, msgspec.DecodeError, ValueError, RecursionError) as error:
                self._note("undecodable", str(error), file)
            else:
                yield index, file, data, value

    def _moving(self, index: int) -> bool:
        return bool(self.track and index and self.track.moving[index - 1])

    def _changing(self, stream: FrameStream, decode: Callable[[bytes], T]) -> Iterator[tuple[int, str, T]]:
        """Decodes a sensor's stream, and notes a fault where its files stay the same while the car moves."""
        limit, last, still = pictures.STILL_FRAMES, b"", 0
        if stream.kind == "birds_eye" and self.track:
            limit = max(limit, min(_STILL_MAP_FRAMES, int(self.track.moving.sum())))
        for index, file, data, value in self._decoded(stream.name, decode):
            still = still + self._moving(index) if data == last else 0
            if still >= limit:
                self._note("frozen_frames", "the same file is repeated while the car moves", file)
            last = data
            yield index, file, value

    def _cameras(self, *streams: FrameStream) -> None:
        """The pictures of all `streams` must have one size."""
        track, size = self.track, None
        plain: dict[int, int] = {}
        for stream in streams:
            camera = pictures.PictureChecker()
            for index, file, data, (this_size, grey) in self._decoded(stream.name, decoding.jpeg):
                if this_size != (size := size or this_size):
                    self._note("picture_size", "{}x{} among pictures of {}x{}".format(*this_size, *size), file)
                elif stream in REQUIRED and this_size[0] <= this_size[1]:
                    self._note("picture_size", "{}x{}, and the loaders crop a wide picture".format(*this_size), file)
                if kind := camera.fault(data, grey, moving=self._moving(index)):
                    self._note(kind, pictures.FAULTS[kind], file)
                elif not stream.augmented:
                    plain[index] = hash(data)
                elif track and plain.get(index) == hash(data):
                    frame = track.frames[index]
                    if abs(frame.augmentation_translation) > 0.1 or abs(frame.augmentation_rotation) > 1:
                        self._note("unshifted_camera", "a copy of rgb/, yet its labels will be shifted", file)

    def _boxes(self) -> None:
        to_keep = hard_stops.frames_to_read(self.track) if self.track else set()
        for index, file, _, boxes in self._decoded(BOXES.name, decoding.boxes):
            if message := next(filter(None, map(box_sizes.fault, boxes)), None):
                self._note("impossible_box", message, file)
            self._near_vehicles[index] = list(filter(clouds.is_near_vehicle, boxes))
            self.stop_signs[index] = [box for box in boxes if box.kind == "stop_sign"]
            if index in to_keep:
                self.boxes_at_hard_stops[index] = boxes

    def _lidar(self, range_m: float) -> None:
        sightings = clouds.LidarHitCheck()
        for index, file, cloud in self._changing(LIDAR, decoding.lidar):
            if not cloud.size:
                self._note("empty_lidar", "the sweep has no points", file)
            elif message := clouds.misplacement(cloud, range_m):
                self._note("misplaced_lidar", message, file)
            else:
                sightings.add(file, self._near_vehicles.get(index, ()), cloud)
        for message, file in sightings.faults():
            self._note("lidar_misses_vehicles", message, file)

    def _other(self, name: str) -> None:
        stream = KNOWN_STREAMS.get(name)
        if stream and stream.kind == "rgb":
            self._cameras(stream)
        elif stream and stream.kind in MAX_PIXEL_VALUES:
            self._label_images(stream, MAX_PIXEL_VALUES[stream.kind])
        else:
            # Of a stream that we do not know, only JPEG files can be decoded. The rest are read for their checksums.
            is_jpeg = folders.suffix_of(name, self._streams[name]) == RGB.suffix
            for _ in self._decoded(name, decoding.jpeg if is_jpeg else len):
                pass

    def _label_images(self, stream: FrameStream, highest: int) -> None:
        shape = None
        for _, file, image in self._changing(stream, decoding.png):
            if image.shape != (shape := shape or image.shape):
                self._note("picture_size", "not the size of the first picture in its folder", file)
            if (top := int(image.max())) > highest:
                self._note("bad_field", f"holds class {top}; the highest is {highest}", file)
            elif top == image.min():
                self._note("blank_frames", f"every pixel is {top}", file)
