"""Large files of junk are refused, whatever they are full of."""

import resource

import pytest
from support.route_files import read_routes
from support.runs import routewarden

from routestore import xml_reader
from routestore.errors import InputError

ROUTE = b'<route id="0" town="Town90">'
POINT = b'<waypoint x="1" y="2" z="3"/>'
LONG_POINT = b'<waypoint x="1234.56789" y="2345.67891" z="3.456"/>'

# The opening, the part that is repeated (%d counts up), and words of the refusal.
JUNK = {
    "elements": (b"<routes>", b"<a/>", "elements"),
    "longer elements": (b"<routes>", b"<a>%s</a>" % (b"x" * 40), "elements"),
    "names": (b"<routes>", b'<route n%d="' + b"x" * 60 + b'"/>', "bad routes|different names"),
    "attributes": (b"<routes ", b'attribute%d="" ', "a tag or comment"),
    "empty routes": (b"<routes>", b'<route town="%s"/>' % (b"x" * 40), "bad routes"),
    "tiny routes": (b"<routes>", ROUTE + LONG_POINT * 2 + b"</route>", "100,000 routes"),
    "points": (b"<routes>" + ROUTE, LONG_POINT, "in one route"),
    "short points": (b"<routes>" + ROUTE, POINT, "elements"),
    "long routes, cut off": (b"<routes>", ROUTE + LONG_POINT * 5000 + b"</route>", "not well-formed"),
    "one value": (b'<routes a="', b"x", "a tag or comment"),
    "text": (b"<routes>", b"text\n", "not well-formed"),
    "depth": (b"", b"<%s>" % (b"a" * 50), "nests"),
    "default attributes": (b'<!DOCTYPE r [<!ATTLIST a b CDATA "c">]><r>', b" ", "default attributes"),
}


def write_junk(path, kind, size):
    opening, part, _ = JUNK[kind]
    times = size // (len(part) + 5 * (b"%d" in part))
    path.write_bytes(opening + (b"".join(part % n for n in range(times)) if b"%d" in part else part * times))


@pytest.mark.parametrize("kind", JUNK)
def test_each_kind_of_junk_meets_a_limit(tmp_path, monkeypatch, kind):
    for name in ("MAX_ELEMENTS", "MAX_ROUTE_ELEMENTS", "MAX_TAG_BYTES"):
        monkeypatch.setattr(xml_reader, name, getattr(xml_reader, name) // (16 if "ROUTE" in name else 64))
    monkeypatch.setattr(xml_reader, "MAX_ROUTES", 6000)
    write_junk(tmp_path / "junk.xml", kind, 900_000)
    with pytest.raises(InputError, match=JUNK[kind][2].replace("100,000", "6,000")):
        read_routes(tmp_path / "junk.xml")


@pytest.mark.slow
@pytest.mark.parametrize("kind", JUNK)
def test_two_large_files_of_junk_are_refused_under_a_cap_on_memory(run, kind):
    paths = [run.root.with_name(f"{size}.xml") for size in (40, 60)]
    for path in paths:
        write_junk(path, kind, int(path.stem) * 10**6)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    result = routewarden("run", run.root, "--routes", *paths, preexec_fn=cap)
    for path in paths:
        path.unlink()
    assert result.returncode == 2
    assert all(str(path) in result.stderr for path in paths)
    assert len(result.stderr) < 2000
