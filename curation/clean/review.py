"""Checks the labels of one bag, from the user's file and from the bag's own topics."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from curation.clean import user_files
from curation.clean.clocks import Values
from curation.clean.label_rules import LabelChecker, TimedLabel, holds_labels
from curation.clean.privacy import allow_list
from curation.clean.privacy.pseudonyms import Pseudonymiser
from curation.clean.resample import Timeline
from curation.clean.results import BagReport, Flag
from curation.clean.settings import LabelRuleSettings
from curation.clean.streams import TopicStream


def _in_topics(streams: Sequence[TopicStream], settings: LabelRuleSettings) -> Iterator[tuple[TimedLabel, bool]]:
    """Each label, and whether its text may be quoted. A text that repeats at once is one label."""
    for stream in streams:
        reason = stream.left_out.get("data")
        if holds_labels(stream.channel, settings) and reason != allow_list.DROPPED:
            texts, times = stream.spool.array("data").take(stream.order).to_pylist(), stream.times().tolist()
            first = 0
            for index, text in enumerate(texts):
                if index + 1 == len(texts) or texts[index + 1] != text or times[index + 1] - times[index] > 10**9:
                    yield TimedLabel(text, times[first], times[index]), stream.policy.kept("data")
                    first = index + 1


def flags(
    path: Path,
    streams: Sequence[TopicStream],
    timeline: Timeline,
    signals: Mapping[str, Values],
    rules: LabelChecker,
    pseudonyms: Pseudonymiser,
    report: BagReport,
) -> list[list[str]]:
    """Each frame's flags. Where a label's text is left out, its flag has the words of the rule instead."""
    frames, given = timeline.frames, list(rules.given_for(path, timeline.frames))
    report.lines_used["labels"] = user_files.line_spans(each.line for each in given)
    for unit in sorted({each.unit for each in given} - {""}):
        lines = user_files.lines_in_words([each.line for each in given if each.unit == unit])
        report.findings.append(f"clean.labels.file, {lines}: the times are read as {unit}, not as nanoseconds.")
    labels = [*((each.label, True) for each in given), *_in_topics(streams, rules.settings)]
    flagged: list[list[str]] = [[]] * len(frames)
    report.labels = len(labels)
    for label, quoted in labels:
        violations = list(rules.check(label, frames, signals))
        report.labels_unchecked += any(reason is None for _, reason in violations)
        for phrase, reason in violations:
            if reason is None:
                continue
            flag = Flag(pseudonyms.text(label.label)[:200] if quoted else phrase, label.start_ns, label.last_ns, reason)
            report.flags.append(flag)
            for index in range(*np.searchsorted(frames, [label.start_ns - timeline.period_ns, label.last_ns], "right")):
                flagged[index] = [*flagged[index], f"{flag.label}: {reason}"]
    return flagged
