"""Gives keyed pseudonyms: to names that are not known to be safe, and to identifiers in text that the user keeps.

The identifiers are VINs, plates, phone numbers and e-mail addresses. No pattern knows every country's plates, so
whatever has the shape of one is replaced.
"""

import hmac
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from curation.clean.privacy import names, ouster

_UPPER = "A-ZÄÖÜ\u0410-\u042f"
_START, _END = "(?<![A-Za-z0-9])", "(?![A-Za-z0-9])"
_DASHES = dict.fromkeys((*range(0x2010, 0x2016), 0x2212, 0xB7, 0x2022, 0x30FB), "-") | dict.fromkeys((0xAD, 0x200B))

_KEYWORDS = {
    "VIN": r"vin|chassis.?(?:no|number|id)",
    "PLATE": r"(?:licen[sc]e|number)?plates?|licen[sc]e|registration|kennzeichen|immatriculation|matricula|alpr|anpr",
    "PHONE": r"(?:tele|cell)?phone|tel|msisdn|imei|imsi|mobile.?(?:no|number)",
}
_PLACE_WORDS = "lat|latitude|lon|lng|long|longitude|easting|northing|utm|ecef|mgrs|geohash|coords?|coordinates?"
_ANY_KEYWORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_KEYWORDS.values())}|{_PLACE_WORDS})(?![a-z])", re.IGNORECASE)
_FILLER = r"(?:[\W_]{1,3}(?i:number|num|no|nr|id|is|was|text)(?![a-z]))*"
_AFTER_KEYWORD = {
    kind: re.compile(
        rf"(?<![A-Za-z])(?i:{words}){_FILLER}[\W_]{{1,5}}(?!(?:VIN|PLATE|PHONE)_)"
        rf"(?P<it>(?:[^\W\d_]{{1,4}}[ .-]){{0,2}}[^\W_]{{0,17}}\d[^\W_]{{0,17}}"
        rf"(?:[ .-](?:[^\W_]{{0,8}}\d[^\W_]{{0,8}}|[{_UPPER}]{{1,4}}){_END}){{0,5}}"
        rf"|[{_UPPER}]{{2,17}}(?:[ -][{_UPPER}]{{1,8}})?(?![\w]))"
    )
    for kind, words in _KEYWORDS.items()
    if kind != "PHONE"
}
_VIN = re.compile(rf"{_START}[A-Za-z0-9]{{17,}}")
_PHONE = re.compile(r"(?<!\d)\+?\(?\d(?:[ ._/()-]{0,3}\d){6,}")
_GROUP = rf"(?:[{_UPPER}]{{0,7}}\d[{_UPPER}\d]{{0,9}}|[{_UPPER}]{{1,4}}(?![a-z]))(?![{_UPPER}\d])"
_PLATE = re.compile(rf"(?<![{_UPPER}\d]){_GROUP}(?:(?: - |[ :._-]){_GROUP}){{0,7}}(?!_[a-z]{{12}})")
_CLEAR_PLATE = re.compile(
    rf"{_START}(?:\d[a-z]{{3}}\d{{3}}|[a-z]{{2}}\d\d[ _-]?[a-z]{{3}}|[a-z]{{2}}[_-]?\d{{3}}[_-]?[a-z]{{2}}){_END}",
    re.IGNORECASE,
)
_OTHER_SCRIPT_PLATE = re.compile(
    r"(?:[\uac00-\ud7a3]{2} ?)?(?<!\d)\d{2,3} ?[\uac00-\ud7a3] ?\d{4}(?!\d)"  # Korea
    r"|(?:[\u4e00-\u9fff]{1,4} ?)?(?<!\d)\d[\dA-Z]{1,2} ?[\u3041-\u3093]"  # Japan
    r"[ -]{0,4}(?:\d{1,2}-\d\d|\d{1,4})(?!\d)"
    r"|(?<![\d\u0e01-\u0e4e])\d?[\u0e01-\u0e2e]{2}[ -]?\d{3,4}(?!\d)"  # Thailand
    r"|(?<!\w)(?:(?:[\u0621-\u064a] ){2,3}\d{3,4}|\d{3,4}(?: [\u0621-\u064a]){2,3})(?!\w)"  # in Arabic letters
)
_ANY_CASE = r"(?:[a-z]{1,4}(?![a-z])|\d{1,7}(?!\d))"
_LOOSE_PLATE = re.compile(rf"{_START}{_ANY_CASE}(?:-?{_ANY_CASE}){{1,6}}(?: \d{{2,4}})?{_END}", re.IGNORECASE)
_EMAIL = re.compile(r"[\w.+-]{1,64}(?:@|%40)[\w-]{1,64}\.[\w.-]{2,64}")
_BLOB = re.compile(r"(?=[A-Za-z+/]{0,63}\d)[A-Za-z0-9+/]{64,}=*")
_DAY = r"(?:19|20)\d\d[_/-]?(?:0[1-9]|1[0-2])[_/-]?(?:0[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"(?<![\d+]){_DAY}[T _-](?:[01]\d|2[0-3])([:_-]?)[0-5]\d\1[0-5]\d(?:Z|_\d{{1,3}})?(?!\d)"
    rf"|(?<![\d+])(?<!\d[ ._/-]){_DAY}(?![ ._/-]?\d)"
)
_HARMLESS = re.compile(
    r"(?:VLP|VLS|HDL|OS|XT|QT|AT|RS|MID|OEM|UTM|WGS|CAM|CAN|IMU|GPS|ROS|RGB|BGR|YUV|MONO|U?INT)"
    r"(?:0?\d|16|32|40|64|84|128|360|422|[012](?:32|64|128))[CEU]?|[DLT][245]\d[05]I?|\d+[USF]C\d|H26[45]"
)
_QUANTITY = re.compile(r"\d+ ?(?:[numk]?[sm]|[kMG]?[Hh]z|[kMG]i?B|kmh|mph|fps|deg|rad|rpm|ppm)|\d{3,4}x\d{3,4}")
# A number with a unit is a measurement. `m` and `s` need decimals, as they may also be in a plate or mean south.
_MEASUREMENT = re.compile(
    r"(?<![\w.,+-])(?<!\d[ /)])(?<!\d\) )-?(?:"
    r"\d{1,6}(?:\.\d+)? ?(?:%(?![\dA-F]{2})|(?:[num\u03bc]s|[kMG]?Hz|[kMG]iB|kB|fps|rpm|ppm|m/s|km/h|rad)\b)"
    r"|\d+ bytes\b|\d{1,4}\.\d+ ?m\b|\d{1,4}\.\d+ ?s\b(?![,;\s]+\d)"
    r"|(?:RAM|RSS) \d+ [MG]B\b|1[5-9]\d{8}\.\d{6,9}\b)"
)
_SPACED_PLATE = re.compile(
    rf"{_START}(?!(?:at|in|of|to|is|by|on|or|id|no|for|and|the|was|has|got|are|all|max|min|per|seq|row|pid|msg|run) )"
    rf"[a-z]{{2,3}} \d{{3,4}}{_END}(?![.:]\d)"
)
_NMEA = re.compile(r"(?:[$!#%][A-Z]{4,12}|G[PNLAB](?:GGA|RMC|GLL|GNS)),[^\r\n]*")
_POSITION = re.compile(
    rf"(?<![a-z])(?:{_PLACE_WORDS})(?:_\w{{1,8}})?(?![a-z])[^\w\n]{{1,6}}(?P<it>\d[\d.,;eE +-]*\d|\d)"
    r"|\d{1,3}(?:[.,]\d+)?\s?(?:°|deg)\s?\d[\d.,\s'\"\u2032]*[NSEW]?"
    r"|(?<![\d.])\d{1,5}[.,]\d+[\s,]?°?\s?(?-i:[NSEW])(?![a-z])"
    r"|(?<![\d.])\d{1,3}\.\d{3,}[,;\s]{1,3}[+-]?\d{1,3}\.\d{3,}(?![.\d])"
    r"|(?<![\d.])(?:\d+[.,]\d{4,}|\d{5,}\.\d+)(?!\.?\d)",
    re.IGNORECASE,
)
_DECIMAL = re.compile(r"(?<![\d.])\d+\.\d{5,}(?!\.?\d)")
_PHONE_NUMBERS = range(10**8, 10**15)
_TIME_WORDS = "time timestamp stamp date ns us ms sec nsec nanosec"
_MAX_ORIGINAL_NAMES = 10_000
_TOKEN = re.compile(r"[^\W_]+")


@lru_cache(maxsize=4096)
def named_kind(name: str) -> str | None:
    """What a field or topic of that name holds: VIN, PLATE, PHONE or PLACE."""
    kinds = _KEYWORDS | {"PLACE": _PLACE_WORDS}
    return next((kind for kind, words in kinds.items() if re.search(rf"\b(?:{words})\b", names.words_of(name))), None)


def _plain(text: str) -> str:
    return "".join(_TOKEN.findall(text)).upper()


def _around(pattern: re.Pattern[str], text: str, change: Callable[[str], str]) -> str:
    """Changes all but what matches."""
    parts: list[str] = []
    position = 0
    for match in pattern.finditer(text):
        parts += change(text[position : match.start()]), match[0]
        position = match.end()
    return "".join(parts) + change(text[position:])


class Pseudonymiser:
    def __init__(self, key: bytes, *, positions: bool, allowed_names: Sequence[str] = ()) -> None:
        """`allowed_names` are patterns of the parts of names that are written although their words are not known."""
        self._key, self._positions, self._allowed_names = key, positions, allowed_names
        self.kinds: set[str] = set()  # of the pseudonyms given so far
        self.original_names: dict[str, str] = {}  # by pseudonym. They must not be written under OUT
        self._cached = lru_cache(maxsize=4096)(self._text)

    def digest(self, text: str) -> str:
        """Letters only, so that no pattern takes it for a plate or a number."""
        number = hmac.digest(self._key, text.encode(errors="backslashreplace"), "sha256")
        return "".join(chr(ord("a") + byte % 26) for byte in number[:12])

    def _pseudonym(self, kind: str, found: str) -> str:
        self.kinds.add(kind)
        return f"{kind}_{self.digest(_plain(found))}"

    def _vin(self, match: re.Match[str]) -> str:
        text = match[0]
        exact = re.search(r"(?<![A-Z0-9])[A-HJ-NPR-Z0-9]{17}(?![A-Z0-9])", text)
        if exact and not exact[0].isdigit() and not exact[0].isalpha():
            return text.replace(exact[0], self._pseudonym("VIN", exact[0]))
        if text.isdigit() or sum(map(str.isdigit, text)) < 4:
            return text
        shaped = re.fullmatch(r"(?i:vin)?[A-Za-z0-9]{17}", text) or text.isupper()
        return self._pseudonym("VIN", text[-17:] if shaped else text)

    def _plate(self, match: re.Match[str], *, capitals: bool) -> str:
        plain = _plain(match[0])
        digits = sum(map(str.isdigit, plain))
        if len(plain) < (4 if capitals and digits > 1 else 5) or digits in (0, len(plain)):
            return match[0]
        if (not capitals and digits < 2) or _HARMLESS.fullmatch(plain) or _QUANTITY.fullmatch(match[0]):
            return match[0]
        return self._pseudonym("PLATE", match[0])

    def _identifiers(self, text: str) -> str:
        def keyed(match: re.Match[str], kind: str) -> str:
            if len(_plain(match["it"])) < 3:
                return match[0]
            return match[0][: match.start("it") - match.start()] + self._pseudonym(kind, match["it"])

        text = _VIN.sub(self._vin, text)
        for kind, pattern in _AFTER_KEYWORD.items():
            text = pattern.sub(lambda match: keyed(match, kind), text)  # noqa: B023
        if not text.isascii():
            text = _OTHER_SCRIPT_PLATE.sub(lambda match: self._pseudonym("PLATE", match[0]), text)
        text = _PHONE.sub(lambda match: self._pseudonym("PHONE", match[0]), text)
        text = _PLATE.sub(lambda match: self._plate(match, capitals=True), text)
        for pattern in (_CLEAR_PLATE, _LOOSE_PLATE, _SPACED_PLATE):
            text = pattern.sub(lambda match: self._plate(match, capitals=False), text)
        return text

    def _part(self, part: str) -> str:
        if any(fnmatchcase(part, pattern) for pattern in self._allowed_names):
            return self.text(part)
        self.kinds.add("name")
        pseudonym = f"name_{self.digest(part)}"
        if len(self.original_names) < _MAX_ORIGINAL_NAMES:
            self.original_names[pseudonym] = part[:200].encode(errors="replace").decode()
        return pseudonym

    def name(self, text: str) -> str:
        """A topic, type, field, frame or format. Equal names stay equal, so transforms still connect."""
        return "".join(part if safe else self._part(part) for part, safe in names.parts_of(text))

    def kept_name(self, text: str) -> str:
        """The name of a field that the user keeps. It is treated like kept text."""
        return "".join(part if safe else self.text(part) for part, safe in names.parts_of(text))

    def file_name(self, path: Path) -> str:
        """What a bag or one of its files is called under OUT."""
        return path.name if names.is_plain(path.name) else f"bag-{self.digest(str(path.resolve()))}"

    def text(self, text: str, field: str = "") -> str:
        """The text of a message. If `field` is named for an identifier, a short text is one whatever its shape."""
        return self._cached(text, field) if len(text) < 1024 else self._text(text, field)

    def _json(self, value: Any, key: str) -> Any:
        """Numbers stay numbers, unless they are as long as a phone number, or their key says what they are."""
        if isinstance(value, dict):
            return {self.kept_name(name): self._json(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self._json(each, key) for each in value]
        if isinstance(value, str):
            return value if ouster.is_setting(key, value) else self.text(value, key)
        kind = named_kind(key)
        if kind is None and isinstance(value, int) and value in _PHONE_NUMBERS and not names.has_word(key, _TIME_WORDS):
            return self._pseudonym("PHONE", str(value))
        if kind is None or value is None or isinstance(value, bool) or (kind == "PLACE" and self._positions):
            return value
        return self.text(str(value), key)

    def _text(self, text: str, field: str) -> str:
        if text.lstrip().startswith(("{", "[")):
            with suppress(msgspec.DecodeError, RecursionError):
                value = msgspec.json.decode(text)
                scrubbed = self._json(value, field)
                return text if scrubbed == value else msgspec.json.encode(scrubbed).decode()
        kind = named_kind(field)
        if kind == "PLACE" and not self._positions:
            return "[position]" if text else ""
        plain = unicodedata.normalize("NFKC", text).translate(_DASHES)
        if kind and kind != "PLACE" and 0 < len(_plain(plain)) <= 17:
            return self._pseudonym(kind, plain)
        changed = _BLOB.sub("[data]", plain)
        if "@" in changed or "%" in changed:  # the pattern is slow on long text
            changed = _EMAIL.sub(lambda match: self._pseudonym("EMAIL", match[0]), changed)

        def rest(part: str) -> str:
            return _around(_DATE, part, self._identifiers)

        def unmeasured(part: str) -> str:
            return _around(_DECIMAL, part, rest) if self._positions else rest(_POSITION.sub(_position, part))

        def sentence(part: str) -> str:
            return unmeasured(part) if _ANY_KEYWORD.search(part) else _around(_MEASUREMENT, part, unmeasured)

        changed = _around(_NMEA, changed, sentence) if self._positions else sentence(_NMEA.sub("[position]", changed))
        return text if changed == plain else changed


def _position(match: re.Match[str]) -> str:
    return match[0][: match.start("it") - match.start()] + "[position]" if match["it"] else "[number]"
