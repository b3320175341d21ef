"""The gate: is a route whole, what did it score, and is it fit to train on?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from routestore import evidence, identity, manifest, result_file
from routestore.errors import InputError
from routestore.frames import folders
from routestore.frames.rig import Rig
from routestore.frames.streams import MEASUREMENTS
from routestore.previews import PREVIEWS_FILE, PreviewReader
from routestore.records import (
    AGENT_FAILURE,
    RECORD_FILE,
    RESULTS_FILE,
    Drive,
    Finding,
    RouteRecord,
    Verdict,
    read_record_strictly,
)
from routestore.result_file import UnscoredError
from scoring import checks, completion, hard_stops, motion, pictures, played, results, stop_signs
from scoring.results import Result
from scoring.settings import ScoringSettings

MIN_FRAMES = 24  # SimLingo takes N - 23 samples from N frames
_MIN_S = 6  # the time that those take at 4 Hz
SERVER_FAULTS = frozenset({*pictures.FAULTS, "empty_lidar"})


class Inspection:
    """Reads a route and changes nothing. `result` is its true score, if it has one."""

    def __init__(self, folder: Path, settings: ScoringSettings, previews: PreviewReader | None = None) -> None:
        self.result: Result | None = None
        self.record: RouteRecord | None = None
        self._folder = folder
        self._evidence: evidence.Evidence | None = None
        self._streams = streams = folders.list_streams(folder)
        bad_record = None
        try:
            self.record = read_record_strictly(folder)
        except InputError as error:
            bad_record = Finding("undecodable", str(error).removeprefix(f"{folder}/"), RECORD_FILE)
        self._rig = folders.stored_rig(folder)
        if self._rig is None and self.record and self.record.collector == "routewarden":
            self._rig = folders.rig_of(folder)
        self._frames, self._damage = folders.pair_frames(streams, self._rig)
        decoded = checks.DecodedFrames(folder, streams, self._frames, self._rig, previews)
        if previews and (decoded.faults or not previews.all_agreed):  # only the files themselves can fail a route
            decoded = checks.DecodedFrames(folder, streams, self._frames, self._rig)
        self.frame_digests = decoded.digests
        self._track, self._stop_signs = decoded.track, decoded.stop_signs
        self._boxes = decoded.boxes_at_hard_stops
        self._damage += (finding for finding, _ in decoded.faults)
        if bad_record:
            self._damage.append(bad_record)
        else:
            self._score(settings)

    @property
    def from_evidence(self) -> bool:
        return self._evidence is not None

    def _score(self, settings: ScoringSettings) -> None:
        record = self.record
        try:
            if record is None or record.collector == "external":
                self.result = results.read(self._folder)
                self._check_completion(self.result)
                return
            if self._frames != record.drive.frames:
                message = f"the collector saved {record.drive.frames} frames, and {self._frames} are here"
                self._damage.append(Finding("missing_frame", message, MEASUREMENTS.name))
            if rig := self._rig:
                message = (
                    f"the {rig.name} sensor set has this folder" if rig.name else "the route's rig has this folder"
                )
                expected = {each.name for each in set(rig.streams) - set(folders.required_streams(rig))}
                self._damage += (
                    Finding("missing_stream", message, name) for name in sorted(expected - self._streams.keys())
                )
            self._evidence = evidence.read(self._folder)
        except UnscoredError as error:
            self._damage.append(Finding("unscored", str(error), RESULTS_FILE))
        except evidence.EvidenceError as error:
            self._damage.append(Finding("unscored", str(error), evidence.EVIDENCE_FILE))
        else:
            self.result = results.score(self._evidence, settings.leaderboard, record.name)
            self._damage += played.against_evidence(record.drive.scenarios, self._evidence)
            if self._track:
                self._damage += motion.against_evidence(self._track, self._evidence)

    def _check_completion(self, result: Result) -> None:
        """Skips a drive that lists a fault, which is rejected anyway, and a clip, which is meant to be short."""
        if self._track is None or results.driving_fault(result) or result.clip_of is not None:
            return
        if self.record:
            self._damage += completion.against_route(self._track, self.record)
        self._damage += completion.against_result(self._track, result)

    def verdict(self) -> Verdict:
        """The reason is damage if there is any, then bad driving, then bad labels, which a crash may have caused.

        A scenario that did not play comes last, as a drive that ends early misses those that lay ahead.
        """
        unfit = unfit_reason(self.result, self._frames, self._rig) if self.result else None
        unfit = (self.record and _not_the_expert(self.record.drive)) or unfit
        labels = motion.check(self._track) if self._track and not unfit else []
        if self._track and not (unfit or labels or self.from_evidence):
            labels += stop_signs.run_by_labels(self._track, self._stop_signs)
        # Damaged boxes may lack the cause. Another tool's boxes may too, and its driver brakes in its own way.
        if self._track and self.from_evidence and not (unfit or labels or self._damage):
            labels += hard_stops.check(self._track, lambda index: self._boxes.get(index, ()))
        findings = [*self._damage, *labels]
        reason, message = unfit if unfit and not self._damage else _first_reason(findings)
        if self.record and not reason:
            reason, message = played.fault(self.record) or ("", "")
        if self.record and not reason and identity.EVALUATOR in self.record.fingerprint:
            reason, message = "evaluation", "it is an evaluation's drive, and so no training data"
        if self.result and not reason and self.result.scores.score_composed < 100:
            message = "it was slower than the traffic around it, which lowers the score and does no harm in training"
        drive = self.record.drive if self.record else Drive(frames=0)
        outcome: Literal["accepted", "rejected"] = "rejected" if reason else "accepted"
        return Verdict(
            outcome="broken" if self._damage else outcome,
            reason=reason,
            message=message,
            frames=self._frames,
            score=self.result.scores.score_composed if self.result else None,
            findings=tuple(findings),
            hazards=drive.families,
            played=drive.played,
            not_staged=drive.not_staged,
            no_room=drive.no_room,
        )


def _first_reason(findings: Sequence[Finding]) -> tuple[str, str]:
    return (findings[0].kind, findings[0].text) if findings else ("", "")


def min_frames(rig: Rig | None) -> int:
    return min(MIN_FRAMES, _MIN_S * rig.rate_hz) if rig else MIN_FRAMES


def _not_the_expert(drive: Drive) -> tuple[str, str] | None:
    if failure := drive.agent_failure:
        return AGENT_FAILURE, f"{failure.message}\n{failure.traceback}".rstrip()
    return (
        None if drive.takeovers is None else ("student_drive", "a student drove it, and only recoveries are trained on")
    )


def unfit_reason(result: Result, frames: int, rig: Rig | None = None) -> tuple[str, str] | None:
    """Why a whole route is not fit to train on, as a reason and a message."""
    needed = min_frames(rig)
    too_short = "too_short", f"{frames} frames give no training sample; it takes {needed}"
    return results.driving_fault(result) or (too_short if frames < needed else None)


class Judged(NamedTuple):
    verdict: Verdict
    digests: manifest.Digests  # of the bytes that the verdict is about


def broken(findings: Sequence[Finding]) -> Verdict:
    reason, message = _first_reason(findings)
    return Verdict(outcome="broken", reason=reason, message=message, findings=tuple(findings))


def judge(folder: Path, settings: ScoringSettings, *, use_previews: bool = False) -> Judged:
    """Checks and scores a finished route, and writes its result if that comes from our evidence. Safe to repeat.

    `use_previews` is for a route that comes straight from a collector. Its previews are then deleted.
    """
    if odd := manifest.not_plain(folder):
        return Judged(broken(odd), {})
    digests = manifest.loose_digests(folder)
    if use_previews and PREVIEWS_FILE in digests:
        del digests[PREVIEWS_FILE]
        with (folder / PREVIEWS_FILE).open("rb") as file:
            inspection = Inspection(folder, settings, PreviewReader(file))
        (folder / PREVIEWS_FILE).unlink()
    else:
        inspection = Inspection(folder, settings)
    digests |= inspection.frame_digests
    if inspection.result and inspection.from_evidence:
        result_file.write(folder, inspection.result)
        digests[RESULTS_FILE] = manifest.digest(folder / RESULTS_FILE)
    elif inspection.record and inspection.record.collector == "routewarden":
        (folder / RESULTS_FILE).unlink(missing_ok=True)
    verdict = inspection.verdict()
    if verdict.outcome != "broken" and (changes := manifest.differences(folder, digests)):
        verdict = broken([Finding("changed_file", "changed while the route was checked", c.file) for c in changes])
    return Judged(verdict, digests)
