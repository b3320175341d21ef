"""Finds the `<route>` elements of an XML file, within limits that keep a file of junk from taking time or memory."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from routestore.errors import InputError

MAX_BYTES = 64 << 20
MAX_DEPTH = 16
MAX_ELEMENTS = 1_500_000  # 64 MiB of points, as the leaderboard writes them, are about 1,200,000
MAX_ATTRIBUTES = 6_000_000
MAX_ROUTES = 100_000
MAX_ROUTE_ELEMENTS = 100_000  # in one route, together with those outside all routes
MAX_NAMES = 1000  # of elements and attributes; the parser keeps each for good
MAX_TAG_BYTES = 4 << 20  # the parser reads an unfinished tag again with each chunk
_CHUNK_BYTES = 1 << 18


class _RouteParser:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._builder = TreeBuilder()
        self._depth = self._elements = self._routes = 0
        self._finished: list[Element] = []
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._parser.EntityDeclHandler = self._parser.AttlistDeclHandler = self._refuse_declaration

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(f"{self._path} {what}, so it is no route file. Name route files only.")

    def _refuse_declaration(self, *_: object) -> NoReturn:
        raise InputError(
            f"{self._path} declares XML entities or default attributes, which route files may not. "
            "Write the values out."
        )

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        self._elements += 1
        if self._depth > MAX_DEPTH:
            self._refuse(f"nests elements more than {MAX_DEPTH} deep")
        self._builder.start(tag, attributes)

    def _end(self, tag: str) -> None:
        self._depth -= 1
        element = self._builder.end(tag)
        if tag == "route":
            self._check_size()
            route = Element(tag, element.attrib)
            route.extend(element)
            element.clear()  # the tree keeps only this empty shell
            self._finished.append(route)
            self._routes += 1
            self._elements -= len(list(route.iter()))

    def _check_size(self) -> None:
        if self._elements > MAX_ROUTE_ELEMENTS:
            self._refuse(f"has over {MAX_ROUTE_ELEMENTS:,} elements in one route or outside the routes")
        if len(self._parser.intern) > MAX_NAMES:
            self._refuse(f"has over {MAX_NAMES:,} different names of elements and attributes")
        if self._routes > MAX_ROUTES:
            raise InputError(f"{self._path} has over {MAX_ROUTES:,} routes. Split it into several files.")

    def close(self) -> None:
        """Frees the parser and the tree at once: they and this object refer to each other."""
        del self._parser, self._builder

    def routes(self, data: bytes) -> Iterator[Element]:
        for start in range(0, len(data), _CHUNK_BYTES):
            self._parser.Parse(data[start : start + _CHUNK_BYTES], start + _CHUNK_BYTES >= len(data))
            self._check_size()
            if start - self._parser.CurrentByteIndex > MAX_TAG_BYTES:
                self._refuse(f"has a tag or comment of over {MAX_TAG_BYTES >> 20} MiB")
            finished, self._finished = self._finished, []
            yield from finished
        if not self._routes:
            raise InputError(f"{self._path} holds no <route> element. Name route files only.")


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it into several files.")
    # Counting characters takes milliseconds, where parsing would take seconds.
    if data.count(b"<") - data.count(b"</") > MAX_ELEMENTS or data.count(b"=") > MAX_ATTRIBUTES:
        raise InputError(
            f"{path} has over {MAX_ELEMENTS:,} elements or {MAX_ATTRIBUTES:,} attributes. "
            "If it is a route file, split it into several."
        )
    return data


def route_elements(path: Path) -> Iterator[Element]:
    """At any depth, without their text. Raises InputError for a file that is bad as a whole."""
    try:
        with closing(_RouteParser(path)) as reader:
            yield from reader.routes(_read(path))
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not well-formed XML: {error}. Mend it there, and save it as UTF-8.") from error
