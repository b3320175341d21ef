"""LAZ files are decoded without laspy's reader, which is what they are checked against."""

import io

import laspy
import numpy as np
import pytest

from routestore.frames import decoding


def las_file(count, point_format=0, *, is_compressed=True):
    random, header = np.random.default_rng(count), laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array([0.01, 0.001, 0.02]), np.array([-80.0, 3.5, 0.0])
    cloud, file = laspy.LasData(header), io.BytesIO()
    cloud.x, cloud.y, cloud.z = random.uniform(-80, 80, (3, count))
    cloud.intensity, cloud.point_source_id = random.integers(0, 65536, (2, count))
    cloud.user_data = random.integers(0, 256, count)
    cloud.write(file, do_compress=is_compressed, laz_backend=laspy.LazBackend.Lazrs)
    return file.getvalue()


@pytest.mark.parametrize(
    ("count", "point_format", "is_compressed"),
    [(0, 0, True), (1, 0, True), (50_001, 0, True), (99, 3, True), (99, 6, True), (99, 0, False)],  # a chunk has 50,000
)
def test_a_sweep_is_what_laspy_reads(count, point_format, is_compressed):
    data = las_file(count, point_format, is_compressed=is_compressed)
    sweep, expected = decoding.sweep(data), laspy.read(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs)
    assert np.array_equal(sweep.points, expected.xyz.T.astype(np.float32))
    assert np.array_equal(np.rint(sweep.intensity * decoding.FULL_INTENSITY), expected.intensity)
    assert np.array_equal(sweep.ring, expected.user_data)
    assert np.array_equal(sweep.age_ticks, expected.point_source_id)


def places(data):
    """Of the points, and of their chunk table."""
    start = laspy.LasHeader.read_from(io.BytesIO(data)).offset_to_point_data
    return start, int.from_bytes(data[start : start + 8], "little")


def test_a_streamed_file_names_its_chunk_table_at_its_end():
    start, _ = places(data := las_file(99))
    streamed = data[:start] + b"\xff" * 8 + data[start + 8 :] + data[start : start + 8]
    assert np.array_equal(decoding.lidar(streamed), decoding.lidar(data))


def test_a_damaged_count_neither_hangs_nor_ends_the_process():
    start, table = places(data := las_file(99))
    for place in (103, 110, start + 1, table + 7):  # the counts of records and points, and the table's place and count
        with pytest.raises(ValueError, match="does not decode"):
            decoding.sweep(data[:place] + b"\xff" + data[place + 1 :])
    for length in (50, start, table - 20, table + 3):
        with pytest.raises(ValueError, match="does not decode"):
            decoding.sweep(data[:length])
