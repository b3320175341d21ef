import msgspec
from support.synthetic import measurement

from benchmarks import braking_labels
from benchmarks.braking_labels import SeenCause
from routestore.frames.labels import BoxLabel, Measurement
from scoring.motion import EgoTrack


def test_the_field_of_view_opens_from_the_cameras_mount():
    points = (10, 1j, -0.5 + 1.4j, -0.5 + 1.5j, -0.5 - 1.5j, -10)
    assert [braking_labels.is_in_view(point) for point in points] == [True, True, True, False, False, False]


def test_the_report_counts_a_drive_whose_figures_are_known(capsys):
    speeds, targets = (8, 8, 7.5, 7, 5, 5), (8, 6, 7.4, 0, 5, 5)
    labels = [
        measurement(0, speed, 50) | {"target_speed": target} for speed, target in zip(speeds, targets, strict=True)
    ]
    far_car = BoxLabel(kind="car", id=1, extent=(2, 1, 1), position=(70, 30, 0), yaw=0, speed=0)
    causes = [
        [],
        [SeenCause("vehicle", 1, hidden=True)],
        [],
        [SeenCause("light", 2), SeenCause("scenery", None)],
        [],
        [],
    ]
    track = EgoTrack(msgspec.convert(labels, list[Measurement]))
    braking_labels.report({"a route": braking_labels.measure(track, lambda _: [far_car], causes)})
    printed = capsys.readouterr().out
    for line in (
        "stops over 6 m/s2: 1, of which 1 without a cause",
        "a route, frame 3: 7.0 5.0 m/s, for light; WITHOUT A CAUSE",
        "target_speed: 2 of 3",
        "hidden or out of view: 1 of 3",
        "causes in boxes, on all frames: 1 of 2",
        "which has no box: 1",
        "response time of 0.8 s",
        "slowing frames: 0.198 m/s, against 1.000 m/s",
    ):
        assert line in printed
