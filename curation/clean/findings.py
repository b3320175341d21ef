"""Puts what was learnt of a stream, a bag or a batch into its report, and into words."""

from collections.abc import Iterator, Sequence

import numpy as np

from curation.clean import clocks, withholding
from curation.clean.pseudonyms import Scrubber
from curation.clean.results import BAGS_FOLDER, BagReport, Clock, Gap, StreamReport
from curation.clean.settings import PrivacySettings
from curation.clean.streams import Stream
from routestore.text import count

MAX_GAPS = 20
_NOTABLE_NS = 10**6


def stream_report(stream: Stream, declared: int | None, scrub: Scrubber) -> StreamReport:
    report = StreamReport(
        type=scrub.name(stream.channel.type), kind=stream.kind, messages=len(stream), declared=declared
    )
    report.error = scrub.name(stream.error)
    if not len(stream):
        return report
    for field, reason in stream.left_out.items():
        report.left_out.setdefault(reason, []).append(scrub.name(field))
    timing = stream.timing
    report.missing = sum(gap.missing for gap in timing.gaps)
    report.duplicates, report.out_of_order = int(timing.duplicate.sum()), int(timing.out_of_order.sum())
    report.unreadable = 0 if stream.error else len(stream.unreadable)
    report.bad_stamps = int(timing.bad_stamp[stream.readable].sum())
    report.period_ns, report.clock = timing.period_ns, stream.clock
    for gap in sorted(sorted(timing.gaps, key=lambda gap: -gap.missing)[:MAX_GAPS], key=lambda gap: gap.after_ns):
        after_ns, before_ns = clocks.corrected(np.array([gap.after_ns, gap.before_ns]), stream.clock).tolist()
        report.gaps.append(Gap(after_ns, before_ns, gap.missing))
    report.media = dict(sorted(stream.media.counts.items())) if stream.media else {}
    return report


def _of_clock(clock: Clock, duration_ns: int) -> Iterator[str]:
    if clock.method != "given" and abs(clock.offset_ns) + abs(clock.skew_ppm) * duration_ns / 1e6 > _NOTABLE_NS:
        doubt = " Its offset cannot be told from latency." if clock.ambiguous else ""
        yield f"clock corrected by {-clock.offset_ns / 1e6 + 0:.1f} ms and {-clock.skew_ppm + 0:.1f} ppm.{doubt}"
    if not clock.within_tolerance:
        yield f"clock is still off by up to {clock.residual_ns / 1e6:.1f} ms, beyond the tolerance."


def _of_stream(stream: StreamReport, duration_ns: int) -> Iterator[str]:
    if stream.declared not in (None, stream.messages):
        yield f"{count(stream.messages, 'message')} read, but {stream.declared:,} declared."
    if stream.error and stream.messages:
        yield stream.error.rstrip(".") + "."
    faults = {
        "missing": stream.missing,
        "duplicate": stream.duplicates,
        "out of order": stream.out_of_order,
        "unreadable": stream.unreadable,
        "with an impossible stamp": stream.bad_stamps,
        "found dark": stream.media.get("V_LOWLUX"),
        "found blurred": stream.media.get("V_BLUR"),
        "with a picture or scan that cannot be decoded": stream.media.get("undecodable"),
    }
    if any(faults.values()):
        listed = ", ".join(f"{number:,} {fault}" for fault, number in faults.items() if number)
        yield f"{listed}, of {count(stream.messages, 'message')}."
    if stream.clock:
        yield from _of_clock(stream.clock, duration_ns)


def of_bag(bag: BagReport) -> Iterator[str]:
    for topic, stream in bag.streams.items():
        yield from (f"{topic}: {finding}" for finding in _of_stream(stream, bag.frames * bag.period_ns))
    if bag.tags:
        yield f"Tagged frames, of {bag.frames:,}: {', '.join(f'{tag} {frames:,}' for tag, frames in bag.tags.items())}."
    if bag.flags:
        yield f"{count(len(bag.flags), 'flag')} on labels to review."


def note_copies(given: Sequence[BagReport], earlier: Sequence[BagReport]) -> None:
    """A bag is known by its path, so one that has moved is cleaned again, and training would see it twice."""
    now = {(bag.source, bag.start_ns): bag for bag in given if bag.name}
    for bag in earlier:
        if twin := now.get((bag.source, bag.start_ns)):
            bag.status = "findings" if bag.status == "clean" else bag.status
            bag.findings.insert(
                0, f"It seems to have moved to {twin.path}. If so, delete {BAGS_FOLDER}/{bag.name}, or it counts twice."
            )


def of_privacy(settings: PrivacySettings, bags: Sequence[BagReport], scrub: Scrubber) -> Iterator[str]:
    streams = [stream for bag in bags for stream in bag.streams.values()]
    reasons = {reason for stream in streams for reason in stream.left_out}

    def total(kind: str, what: str) -> int:
        return sum(stream.media.get(what, 0) for stream in streams if stream.kind == kind)

    used = {number for bag in bags for number in bag.dropped_by}
    for number, pattern in enumerate(settings.drop):
        if number not in used:
            yield f"`clean.privacy.drop` has {scrub.name(pattern)}, which matches NOTHING in any bag. Check it."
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
    elif withholding.POSITION in reasons or total("lidar", "left_out"):
        yield "GNSS tracks and other positions on Earth are left out. `clean.privacy.gnss=true` keeps them."
    if withholding.AUDIO in reasons:
        yield "Audio is left out, since it may hold speech. `clean.privacy.audio=true` keeps it."
    elif total("audio", "written"):
        yield "Audio is written, as asked. Speech in it is not removed."
    if reasons & {withholding.OPAQUE, withholding.IDENTIFIER}:
        yield "Bytes and numbers that may identify someone are left out. `clean.privacy.keep` names exceptions."
    yield (
        "VINs, plates and phone numbers in text become keyed pseudonyms; people's names do not. "
        "No legal compliance is claimed."
    )
