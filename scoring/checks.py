"""Whether a route's frames are whole: every stream paired up, every file decoded or known by its preview."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore import manifest
from routestore.frames import box_sizes, decoding, folders, labels, presets
from routestore.frames.rig import (
    AnyCamera,
    DepthCamera,
    InstanceCamera,
    RgbCamera,
    Rig,
    RigCamera,
    RigGnss,
    RigImu,
    RigLidar,
    RigRadar,
)
from routestore.frames.streams import BOXES, MAX_PIXEL_VALUES, MEASUREMENTS, REQUIRED, RGB, FrameStream, file_name
from routestore.previews import LabelImagePreview, PicturePreview, Preview, PreviewReader, SweepPreview
from routestore.records import Finding
from scoring import clouds, hard_stops, motion_sensors, pictures
from scoring.motion import EgoTrack, Floats

T = TypeVar("T")

_STILL_MAP_FRAMES = 40  # at 4 Hz. Seen from above, a plain straight road does look the same for a while.
_VISIBLE_STEP_M = 0.5
_PLAIN_VIEWS = ("blank_frames", "frozen_frames")


def decode_picture(data: bytes) -> PicturePreview:
    return PicturePreview(*decoding.jpeg(data))


def decode_label_image(camera: AnyCamera | None, data: bytes) -> LabelImagePreview:
    if isinstance(camera, DepthCamera):
        return LabelImagePreview.of(decoding.depth_steps(data, camera))
    if isinstance(camera, InstanceCamera):
        return LabelImagePreview.of(decoding.instances(data).tags)
    return LabelImagePreview.of(decoding.png(data))


def decode_sweep(data: bytes) -> SweepPreview:
    sweep = decoding.sweep(data)
    return SweepPreview(sweep.points, 1.0, int(sweep.ring.max(initial=0)), int(sweep.age_ticks.max(initial=0)))


class DecodedFrames:
    """Decodes the first `count` frames of every stream, one file at a time.

    `track` is None unless all measurements could be read. Missing files are left for `folders.pair_frames` to report.
    `stop_signs` holds the boxes of that class, by frame, and `digests` the checksum of each file as it was read.
    `boxes_at_hard_stops` holds all boxes of the frames around each hard stop.
    """

    def __init__(
        self,
        folder: Path,
        streams: dict[str, list[str]],
        count: int,
        rig: Rig | None = None,
        previews: PreviewReader | None = None,
    ) -> None:
        """Without a `rig`, the route is taken to have the loaders' sensors, with any size of picture and any range."""
        self.stop_signs: dict[int, list[labels.BoxLabel]] = {}
        self.boxes_at_hard_stops: dict[int, list[labels.BoxLabel]] = {}
        self.digests: manifest.Digests = {}
        self._near_vehicles: dict[int, list[labels.BoxLabel]] = {}
        self._actor_circles: dict[int, Floats] = {}
        self._folder, self._streams, self._count, self._rig = folder, streams, count, rig
        self._previews = previews
        self._first: dict[tuple[str, str], Finding] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._sizes: dict[str, tuple[int, int]] = {}
        self._picture_hashes: dict[tuple[str, int], str] = {}
        rig = rig or presets.GARAGE
        frames = [frame for _, _, _, frame in self._decoded(MEASUREMENTS.name, decoding.measurement)]
        self.track = EgoTrack(frames, rig.frame_s) if frames and len(frames) == count else None
        for camera in rig.cameras:
            if isinstance(camera, RgbCamera):
                self._colour_camera(camera)
        self._boxes(has_radar=bool(rig.radars))
        for lidar in rig.lidars:
            self._lidar(lidar)
        checked = {stream.name for stream in rig.streams if stream.kind in ("labels", "rgb", "lidar")}
        for name in sorted(streams.keys() - checked):
            self._other(name, rig)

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
        suffix, present = folders.suffix_of(stream, names, self._rig), set(names)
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

    def _previewed(
        self,
        stream: str,
        kind: type[Preview],
        decode: Callable[[bytes], Preview],
        is_doubtful: Callable[[Preview], bool] = lambda _: False,
    ) -> Callable[[bytes], Preview]:
        return self._previews.instead_of(decode, stream, kind, is_doubtful) if self._previews else decode

    def _is_compared(self, index: int) -> bool:
        """Whether a frame must differ from the one compared before it. At a high rate, neighbours may look alike."""
        track = self.track
        return not track or index % track.thinned.stride == 0 or track.expected_m[index - 1] >= _VISIBLE_STEP_M

    def _moving(self, index: int) -> bool:
        return bool(self.track and index and self.track.moving[index - 1])

    def _note_view_faults(self, camera: RigCamera | None, faults: Sequence[tuple[str, str, str]]) -> None:
        """Of kind, message and file. Unless a camera looks along the road, a plain view must last to count."""
        counts = Counter(kind for kind, _, _ in faults)
        moving = sum(self._moving(index) and self._is_compared(index) for index in range(self._count))
        for kind, message, file in faults:
            if camera and not pictures.looks_along_road(camera):
                if not pictures.sees_horizon(camera):
                    if kind != "black_frames" or counts[kind] < self._count:
                        continue
                elif kind in _PLAIN_VIEWS and counts[kind] < (moving if kind == "frozen_frames" else self._count) / 2:
                    continue
            self._note(kind, message, file)

    def _changing(
        self, stream: FrameStream, decode: Callable[[bytes], T], camera: RigCamera | None = None
    ) -> Iterator[tuple[int, str, T]]:
        """Decodes a sensor's stream, and notes a fault where its files stay the same while the car moves."""
        limit, last, still, frozen = pictures.STILL_FRAMES, b"", 0, []
        if stream.kind == "birds_eye" and self.track:
            limit = max(limit, min(self.track.like_4_hz(_STILL_MAP_FRAMES), int(self.track.thinned.moving.sum())))
        for index, file, data, value in self._decoded(stream.name, decode):
            if self._is_compared(index):
                still, last = still + self._moving(index) if data == last else 0, data
                if still >= limit:
                    frozen.append(("frozen_frames", "the same file is repeated while the car moves", file))
            yield index, file, value
        self._note_view_faults(camera, frozen)

    def _check_size(self, file: str, size: tuple[int, int], camera: RigCamera | None, like: str) -> None:
        """Unless the route stores its rig, a picture must have the size of the first one in the stream `like`."""
        if self._rig and self._rig.vehicle and camera:
            if size != (camera.width, camera.height):
                self._note(
                    "picture_size", "{}x{}, and the rig has {}x{}".format(*size, camera.width, camera.height), file
                )
        elif size != self._sizes.setdefault(like, size):
            self._note("picture_size", "{}x{} among pictures of {}x{}".format(*size, *self._sizes[like]), file)
        elif camera and camera.stream in REQUIRED and size[0] <= size[1]:
            self._note("picture_size", "{}x{}, and the loaders crop a wide picture".format(*size), file)

    def _colour_camera(self, camera: RgbCamera) -> None:
        track, checker, faults = self.track, pictures.PictureChecker(), []
        decode = self._previewed(camera.name, PicturePreview, decode_picture, pictures.is_nearly_empty)
        for index, file, data, picture in self._decoded(camera.name, decode):
            self._check_size(file, picture.size, camera, camera.twin_of or camera.name)
            if self._is_compared(index):
                kind = checker.fault(data, picture.grey, moving=self._moving(index))
            else:
                kind = pictures.empty_picture_fault(picture.grey)
            if kind:
                faults.append((kind, pictures.FAULTS[kind], file))
            elif not camera.twin_of:
                self._picture_hashes[camera.name, index] = self.digests[file]
            elif track and self._picture_hashes.get((camera.twin_of, index)) == self.digests[file]:
                frame = track.frames[index]
                if abs(frame.augmentation_translation) > 0.1 or abs(frame.augmentation_rotation) > 1:
                    faults.append(
                        ("unshifted_camera", f"a copy of {camera.twin_of}/, yet its labels will be shifted", file)
                    )
        self._note_view_faults(camera, faults)

    def _boxes(self, *, has_radar: bool) -> None:
        to_keep = hard_stops.frames_to_read(self.track) if self.track else set()
        for index, file, _, boxes in self._decoded(BOXES.name, decoding.boxes):
            if message := next(filter(None, map(box_sizes.fault, boxes)), None):
                self._note("impossible_box", message, file)
            self._near_vehicles[index] = list(filter(clouds.is_near_vehicle, boxes))
            self.stop_signs[index] = [box for box in boxes if box.kind == "stop_sign"]
            if has_radar:
                self._actor_circles[index] = motion_sensors.circles(boxes)
            if index in to_keep:
                self.boxes_at_hard_stops[index] = boxes

    def _lidar(self, lidar: RigLidar) -> None:
        sightings, decode = clouds.LidarHitCheck(lidar), self._previewed(lidar.name, SweepPreview, decode_sweep)
        if lidar.is_all_round:
            sweeps = self._changing(lidar.stream, decode)
        else:  # it may see nothing, or only the level road
            sweeps = ((index, file, sweep) for index, file, _, sweep in self._decoded(lidar.name, decode))
        for index, file, sweep in sweeps:
            cloud = sweep.cloud
            is_impossible = sweep.highest_ring >= lidar.channels or sweep.highest_age_ticks >= lidar.ticks_per_sweep
            if not cloud.size:
                if lidar.is_all_round:
                    self._note("empty_lidar", "the sweep has no points", file)
            elif message := clouds.misplacement(cloud, lidar if self._rig else None):
                self._note("misplaced_lidar", message, file)
            elif not lidar.xyz_only and is_impossible:
                self._note("bad_field", "a point has a ring or an age that this lidar does not have", file)
            elif lidar.is_all_round:
                sightings.add(file, self._near_vehicles.get(index, ()), cloud)
        for message, file in sightings.faults():
            self._note("lidar_misses_vehicles", message, file)

    def _other(self, name: str, rig: Rig) -> None:
        sensor = next((sensor for sensor in rig.sensors if sensor.name == name), None)
        if isinstance(sensor, AnyCamera):
            self._label_images(sensor.stream, sensor)
        elif isinstance(sensor, RigRadar):
            self._radar(sensor)
        elif isinstance(sensor, RigImu):
            self._each_tick(sensor.stream, rig, decoding.imu, partial(motion_sensors.imu_faults, sensor))
        elif isinstance(sensor, RigGnss):
            self._each_tick(sensor.stream, rig, decoding.gnss, partial(motion_sensors.gnss_faults, sensor))
        elif name in {stream.name for stream in rig.birds_eye_streams}:
            self._label_images(presets.KNOWN_STREAMS[name], None)
        else:
            # Of a stream that we do not know, only JPEG files can be decoded. The rest are read for their checksums.
            is_jpeg = folders.suffix_of(name, self._streams[name]) == RGB.suffix
            for _ in self._decoded(name, decoding.jpeg if is_jpeg else len):
                pass

    def _label_images(self, stream: FrameStream, camera: AnyCamera | None) -> None:
        decode = self._previewed(stream.name, LabelImagePreview, partial(decode_label_image, camera))
        highest, blank = MAX_PIXEL_VALUES.get(stream.kind), []
        for _, file, image in self._changing(stream, decode, camera):
            self._check_size(file, image.size, camera, stream.name)
            top = image.highest
            if highest and top > highest:
                self._note("bad_field", f"holds class {top}; the highest is {highest}", file)
            elif top == image.lowest and not (isinstance(camera, DepthCamera) and camera.range_m < 30 and top):
                blank.append(("blank_frames", f"every pixel is {top}", file))
        self._note_view_faults(camera, blank)

    def _radar(self, radar: RigRadar) -> None:
        check = motion_sensors.RadarCheck(radar, self.track, self._actor_circles)
        for index, file, _, detections in self._decoded(radar.name, decoding.radar):
            if message := check.add(index, detections):
                self._note("radar_mismatch", message, file)
        for message, index in check.faults():
            self._note("radar_mismatch", message, radar.stream.file(index))

    def _each_tick(
        self,
        stream: FrameStream,
        rig: Rig,
        decode: Callable[[bytes], list[T]],
        faults: Callable[[list[list[T]], EgoTrack], Iterable[motion_sensors.Fault]],
    ) -> None:
        """For a sensor whose files hold a reading of each tick."""
        files = []
        for _, file, _, readings in self._decoded(stream.name, decode):
            if len(readings) == rig.ticks_per_frame:
                files.append(readings)
            else:
                self._note("bad_field", f"holds {len(readings)} readings for {rig.ticks_per_frame} ticks", file)
        if self.track and len(files) == self._count:
            for message, index in faults(files, self.track):
                self._note(f"{stream.kind}_mismatch", message, stream.file(index))
