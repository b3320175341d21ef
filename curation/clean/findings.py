"""Puts what was learnt of a stream or a bag into its report, and into words."""

from collections.abc import Iterator

import numpy as np

from curation.clean import clocks
from curation.clean.privacy import allow_list
from curation.clean.results import SENSORS, BagReport, ClockFit, Gap, StreamReport
from curation.clean.streams import TopicStream
from routestore.display.text import count

MAX_GAPS = 20
_NOTABLE_NS = 10**6
_UNUSUAL_LATENCY_NS = 500_000_000


def stream_report(stream: TopicStream) -> StreamReport:
    policy = stream.policy
    report = StreamReport(type=policy.type, kind=stream.kind, messages=len(stream), error=stream.error)
    if not len(stream):
        return report
    for field, reason in stream.left_out.items():
        report.left_out.setdefault(reason, []).append(policy.field_name(field))
    report.changed = {what: sorted(map(policy.field_name, fields)) for what, fields in stream.changed.items()}
    for reason, fields in (report.left_out | report.changed).items():
        if line := allow_list.line_that_keeps(reason, policy.topic, fields):
            report.to_keep[reason] = line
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


def _of_clock(clock: ClockFit, duration_ns: int) -> Iterator[str]:
    if clock.method != "given" and abs(clock.offset_ns) + abs(clock.skew_ppm) * duration_ns / 1e6 > _NOTABLE_NS:
        doubt = " Its offset cannot be told from latency." if clock.ambiguous else ""
        yield f"clock corrected by {-clock.offset_ns / 1e6 + 0:.1f} ms and {-clock.skew_ppm + 0:.1f} ppm.{doubt}"
    if clock.method != "latency" and clock.latency_ns > _UNUSUAL_LATENCY_NS:
        yield (
            f"its messages arrive {clock.latency_ns / 1e6:,.0f} ms after their time. That is taken for latency. If its "
            "clock is behind instead, say so in clean.clocks.known."
        )
    if not clock.within_tolerance:
        yield f"clock is still off by up to {clock.residual_ns / 1e6:.1f} ms, beyond the tolerance."


def _of_stream(stream: StreamReport, duration_ns: int) -> Iterator[str]:
    if stream.declared not in (None, stream.messages):
        yield f"{count(stream.messages, 'message')} read, but {stream.declared:,} declared."
    if not stream.messages and stream.kind in SENSORS:
        yield "this sensor's topic has no messages."
    if malformed := stream.left_out.get(allow_list.MALFORMED):
        yield f"fields that do not fit their description are left out: {', '.join(malformed)}."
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
