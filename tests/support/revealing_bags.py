"""What the tests of privacy share: a bag full of personal data."""

import numpy as np
from support.bags import (
    MS,
    T0,
    builder,
    imu,
    odometry,
    picture,
    scene,
    write_mcap,
)

from curation.ros_messages import cloud, header

VIN = "1HGCM82633A004352"


def revealing_bag(folder):
    build = builder(
        Car="string owner\nuint64 contact\nuint8[] payload\nint32[] codes\nstring plate\nfloat32 speed",
        Nav="float64 a\nfloat64 b\nint32 c\nfloat64 latitude\nfloat64 speed",
        AudioData="uint8[] data",
    )
    entries = []
    for step, time in enumerate(range(T0, T0 + 300 * MS, 100 * MS)):
        lat, lon, east, north = 48.137154 + step * 1e-6, 11.576124 + step * 1e-6, 691607.86 + step, 5334760.39
        pairs = [
            build.make("diagnostic_msgs/KeyValue", key=k, value=v)
            for k, v in (("Plate", "Zoomzoom"), ("Latitude", "48.13"))
        ]
        status = build.make("diagnostic_msgs/DiagnosticStatus", hardware_id=VIN, values=pairs)
        link = build.make(
            "geometry_msgs/TransformStamped", header=header(time, "a"), transform=((east, north, 0), (0, 0, 0, 1))
        )
        codes = np.frombuffer(VIN.encode(), np.uint8)
        car = {"contact": 4155550132, "payload": codes, "codes": codes.astype("i4"), "plate": "xyz9876", "speed": 8.25}
        messages = {
            f"/{VIN}/imu": imu(build, time),
            "/car_7abc123/camera": picture(build, time, scene()),
            "/notes": build.make("std_msgs/String", data=f"{VIN} passed 7ABC123, call +1 415 555 0132 or Zoomzoom"),
            "/serial": build.make("std_msgs/String", data="$GPRMC,123519,A,4808.229,N,01134.567,E,0,0,230394,,*6A"),
            "/where": build.make("sensor_msgs/NavSatFix", header=header(time, "7ABC123"), latitude=lat, longitude=lon),
            "/odom_a": odometry(build, time, position=(east, north, 519.37)),
            "/odom_b": odometry(build, time, position=(lon, lat, 519.37)),
            "/odom": odometry(build, time, position=(step * 0.8125, 0, 0)),
            "/tf": build.make("tf2_msgs/TFMessage", transforms=[link]),
            "/numbers": build.make("std_msgs/Float64MultiArray", data=np.array([lat, lon, 3.0])),
            "/one": build.make("std_msgs/Float64", data=lat),
            "/gps/velocity": build.make("acme_msgs/Nav", a=lat, b=lon, latitude=lat, speed=8.25),
            "/vendor": build.make("acme_msgs/Nav", a=lat, b=lon, c=int(lat * 1e7), latitude=lat, speed=8.25),
            "/car": build.make("acme_msgs/Car", owner="tel 415-555-0132", **car),
            "/diagnostics": build.make("diagnostic_msgs/DiagnosticArray", header=header(time, ""), status=[status]),
            "/cabin": build.make("acme_msgs/AudioData", data=np.frombuffer(b"spoken words", np.uint8)),
            "/map_cloud": cloud(build, header(time, "map"), np.array([[east, north, 5.0]])),
        }
        entries += [(time, topic, message) for topic, message in messages.items()]
    return write_mcap(folder / f"{VIN}_7ABC123.mcap", entries, build)
