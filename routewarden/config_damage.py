"""Tells a damaged config.toml from one that its owner has edited.

A damaged one is replaced by its copy. An edited one is obeyed or, if the edit is wrong, refused with the reason.
"""

import codecs
import re

_SETTING = re.compile(rb"^[ \t]*[a-z_][\w.]*[ \t]*=", re.MULTILINE)
_TABLE = re.compile(rb"^\[", re.MULTILINE)
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def _is_cut_short(found: bytes, copy: bytes) -> bool:
    """A person may delete the last lines, but hardly half a line or several tables."""
    if not copy.startswith(found):
        return False
    lost = copy[len(found) :]
    in_mid_line = not found.endswith(b"\n") and lost[:1] not in b"\r\n"
    return in_mid_line or len(_TABLE.findall(lost)) > 1


def _has_flipped_byte(found: bytes, copy: bytes) -> bool:
    """One byte differs, and not as when a person changes a value or turns a line into a comment."""
    if len(found) != len(copy):
        return False
    places = [place for place, (new, old) in enumerate(zip(found, copy, strict=True)) if new != old]
    if len(places) != 1:
        return False
    place = places[0]
    before = copy[copy.rfind(b"\n", 0, place) + 1 : place]
    if found[place] >= 0x80 > copy[place] or copy[place] in b'\n"':
        return True
    return not (b"=" in before or b"#" in before or b"#" in (found[place : place + 1], copy[place : place + 1]))


def is_damaged(found: bytes, copy: bytes) -> bool:
    """`copy` is the file as the last run left it."""
    if found == copy or found.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # an editor's choice
        return False
    if _CONTROL_CHARACTER.search(found) or not _SETTING.search(found):
        return True
    return _is_cut_short(found, copy) or _has_flipped_byte(found, copy)
