"""Puts what was learnt of a stream or a bag into its report, and into words."""

from collections.abc import Iterator

import numpy as np

from curation.clean import clocks
from curation.clean.pseudonyms import Scrubber
from curation.clean.results import BagReport, Clock, Gap, StreamReport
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
