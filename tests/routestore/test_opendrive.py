import codecs
import gzip
import tracemalloc

import pytest

from routestore import opendrive
from routestore.errors import InputError

TEXT = '<OpenDRIVE><header name="Köln"/></OpenDRIVE>'


@pytest.mark.parametrize(("suffix", "pack"), [(".xodr", bytes), (".xodr.gz", gzip.compress)])
def test_a_plain_and_a_compressed_map_are_the_same_town(tmp_path, suffix, pack):
    path, content = tmp_path / f"Ring v1.2{suffix}", codecs.BOM_UTF8 + TEXT.encode()
    path.write_bytes(pack(content))
    assert (opendrive.town_name(path), opendrive.read(path), opendrive.size(path)) == ("Ring v1.2", TEXT, len(content))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.xodr.gz", TEXT.encode(), "no whole gzip"),
        ("a.xodr.gz", gzip.compress(TEXT.encode())[:30], "no whole gzip"),
        ("a.xodr", TEXT.encode("latin-1"), "not UTF-8 at byte 26"),
    ],
    ids=["plain", "cut", "latin-1"],
)
def test_a_damaged_map_is_refused_by_name(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        opendrive.read(tmp_path / name)


def test_a_gzip_bomb_is_refused_without_being_held(tmp_path):
    (tmp_path / "bomb.xodr.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 4096)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"bomb\.xodr\.gz holds more than 256 MiB"):
            opendrive.size(tmp_path / "bomb.xodr.gz")
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
