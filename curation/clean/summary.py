"""What shows only across all bags of an output: copies, missing parts, unused lines, and what was left out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from curation.clean import user_files
from curation.clean.label_rules import LabelChecker
from curation.clean.privacy import allow_list
from curation.clean.privacy.pseudonyms import Pseudonymiser
from curation.clean.privacy.screening import PictureScreener
from curation.clean.reading import search
from curation.clean.results import BAGS_FOLDER, BagReport
from curation.clean.settings import PrivacySettings


def _note(bag: BagReport, finding: str) -> None:
    bag.status = "findings" if bag.status == "clean" else bag.status
    bag.findings.insert(0, finding)


def note_copies(bags: Sequence[BagReport]) -> None:
    """A bag is known by its path, so one that was copied or moved is cleaned again, and training would see it twice."""
    originals: dict[str, BagReport] = {}
    for bag in (each for each in bags if each.name):
        if (original := originals.setdefault(bag.content, bag)) is not bag:
            _note(
                bag,
                f"It is a copy of {BAGS_FOLDER}/{original.name}, with the same messages. Leave its source out and "
                f"delete {BAGS_FOLDER}/{bag.name}, or it counts twice.",
            )


def note_missing_parts(bags: Mapping[Path, BagReport]) -> None:
    for path, numbers in search.missing_parts(list(bags)).items():
        parts = f"part {numbers[0]} is" if len(numbers) == 1 else f"parts {numbers[0]} to {numbers[-1]} are"
        _note(bags[path], f"It is part {numbers.stop} of a split recording, whose {parts} missing.")


def of_user_files(rules: LabelChecker, screen: PictureScreener, bags: Sequence[BagReport]) -> Iterator[str]:
    def unused(lines: set[int], file: str) -> set[int]:
        spans = (span for bag in bags for span in bag.lines_used.get(file, ()))
        return lines.difference(*(range(first, last + 1) for first, last in spans))

    if lines := unused(rules.lines(), "labels"):
        yield (
            f"clean.labels.file, {user_files.lines_in_words(lines)}: no bag has that name or that time, so the label "
            "was not checked. Times are the recorder's, in nanoseconds."
        )
    if lines := unused(screen.lines(), "boxes"):
        yield (
            f"clean.privacy.boxes, {user_files.lines_in_words(lines)}: no picture has that topic and stamp, so nothing "
            "was blurred for it. A stamp is the picture's own, in nanoseconds."
        )
    if kinds := rules.unused_kinds():
        yield f"clean.labels.map has kinds that no zone rule names: {', '.join(kinds[:10])}. Check their spelling."


def of_patterns(settings: PrivacySettings, bags: Sequence[BagReport], pseudonyms: Pseudonymiser) -> Iterator[str]:
    for setting, patterns, result in (("drop", settings.drop, "left out"), ("keep", settings.keep, "kept")):
        used = {place for bag in bags for place in bag.patterns_used.get(setting, ())}
        for place, pattern in enumerate(patterns):
            if place not in used:
                shown = "*".join(map(pseudonyms.name, pattern.split("*")))
                yield (
                    f"clean.privacy.{setting}, pattern {place + 1}: {shown} matches no topic or field in any bag, so "
                    f"nothing was {result} for it. Correct it, and clean again into a new --out."
                )


def of_privacy(settings: PrivacySettings, bags: Sequence[BagReport]) -> Iterator[str]:
    streams = [stream for bag in bags for stream in bag.streams.values()]
    reasons = {reason for stream in streams for reason in (*stream.left_out, *stream.changed)}

    def total(kind: str, what: str) -> int:
        return sum(stream.media.get(what, 0) for stream in streams if stream.kind == kind)

    if left_out := total("camera", "left_out"):
        yield (
            f"Pictures left out because they were not screened for faces and plates: {left_out:,}. Give "
            "`clean.privacy.face_model` and `plate_model`, or `boxes`; or ask for them with "
            "`clean.privacy.pictures=all`."
        )
    for subject in ("faces", "plates") if (written := total("camera", "written")) else ():
        if unscreened := written - total("camera", f"screened_for_{subject}"):
            yield f"Pictures written WITHOUT screening for {subject}, as asked: {unscreened:,}."
        else:
            yield f"All pictures written were screened for {subject}. Screening can miss some: look at a sample."
    if settings.gnss:
        yield "GNSS tracks and other positions are written, as asked. They are personal data."
    elif reasons & {allow_list.POSITION, allow_list.DEGREES, allow_list.SHIFTED, allow_list.LINKS}:
        yield (
            "GNSS tracks and all else tied to the Earth are left out, and local tracks start at their own origin. "
            "`clean.privacy.gnss=true` keeps them as they are."
        )
    if allow_list.AUDIO in reasons:
        yield "Audio is left out, since it may hold speech. `clean.privacy.audio=true` keeps it."
    elif total("audio", "written"):
        yield "Audio is written, as asked. Speech in it is not removed."
    if reasons & {allow_list.TEXT, allow_list.UNKNOWN, allow_list.CAMERA_CLOUD}:
        yield (
            "Free text and all fields that are not known to be safe are left out. The report lists each, with the "
            "`clean.privacy.keep` line that writes it."
        )
    if any("name" in bag.pseudonyms for bag in bags):
        yield (
            "Parts of names that are not made of known words are pseudonyms, since they may name a person. "
            "`clean.privacy.names` lists the parts to write as they are."
        )
    if settings.keep:
        yield (
            "What `clean.privacy.keep` names is written, as asked. In its text, VINs, plates, phone numbers and e-mail "
            "addresses become keyed pseudonyms; people's names do not."
        )
    yield "No legal compliance is claimed."
