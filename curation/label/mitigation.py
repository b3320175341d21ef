"""Whether the ego dealt with a hazard. Slowing counts only where the hazard was the reason for it."""

import math
from collections.abc import Collection, Mapping, Sequence

from curation.label import camera
from curation.label.drive import RecordedDrive, comes_from_behind, off_lane_m, spans
from curation.label.records import Sighting
from curation.sources.recording import Frame
from routestore.frames.labels import Measurement

NOT_JUDGED = "Mitigation is not judged for a label of this kind."
_REACTION_S = 1.0  # after a span, in which slowing still counts
_MIN_LOSS_MPS = 1.0
_STANDING_MPS = 0.5
_MIN_WAIT_S = 0.5
_MINDED_M = 30.0
_DETOUR_M = 1.0
_PASSING_M = 8.0  # between the centres
_MOVING_MPS = 1.0


def _held_back(
    drive: RecordedDrive, frames: Sequence[Frame], decisions: Mapping[int, Measurement], actor_ids: Collection[int]
) -> list[int]:
    """The frames in which these actors limit the ego's speed most. Some experts do not say, and props may lack ids."""
    causes = {index: each.speed_reduced_by_obj_id for index, each in decisions.items()}
    if max(actor_ids) >= 0 and any(cause is not None for cause in causes.values()):
        return [frame.index for frame in frames if causes[frame.index] in actor_ids]
    return [frame.index for frame in frames if drive.confronts(frame.index, actor_ids, _MINDED_M)]


def _speed(frame: Frame) -> float:
    return abs(frame.speed_mps or 0.0)


def _largest_fall(frames: Sequence[Frame]) -> tuple[float, float]:
    peak = fall_from = fall_to = _speed(frames[0])
    for speed in map(_speed, frames):
        peak = max(peak, speed)
        if peak - speed > fall_from - fall_to:
            fall_from, fall_to = peak, speed
    return fall_from, fall_to


def _left_lane_beside(drive: RecordedDrive, track: Sequence[Sighting], decisions: Mapping[int, Measurement]) -> bool:
    """The ego was off its lane's middle on purpose as one passed the other. A corner that it cuts does not count."""
    for each in track:
        frame, decision = drive.frames[each.frame], decisions.get(each.frame)
        is_level = abs(complex(*each.actor.position[:2])) < _PASSING_M and each.actor.position[0] < _PASSING_M / 2
        in_line = abs(each.actor.speed_mps) < _MOVING_MPS or abs(math.sin(each.actor.yaw)) < 0.5
        # In a turn the expert's line leaves the lane's middle too, whoever is near.
        shifted = not frame.junction and (bool(decision and decision.changed_route) or off_lane_m(frame) > _DETOUR_M)
        if is_level and in_line and shifted and _speed(frame) > _MOVING_MPS:
            return True
    return False


def _other_reason(frames: Sequence[Frame], decisions: Mapping[int, Measurement]) -> str:
    at_red = any(frame.signal == "red" and (frame.signal_m or 0.0) < _MINDED_M for frame in frames)
    if at_red or any(each.light_hazard for each in decisions.values()):
        return "a traffic light"
    return "a stop sign" if any(each.stop_sign_hazard for each in decisions.values()) else "something else"


def _slowing(drive: RecordedDrive, held: list[int]) -> str:
    held = [index for index in held if index >= drive.lead_in_frames]
    # A decision shows in the speed of the next frame.
    falls = [_largest_fall(drive.frames[first : last + 2]) for first, last in spans(held, drive.frames_in(0.25))]
    fall_from, fall_to = max(falls, key=lambda fall: fall[0] - fall[1], default=(0.0, 0.0))
    if fall_from - fall_to >= _MIN_LOSS_MPS:
        return f"slowed for it from {fall_from:.1f} to {fall_to:.1f} m/s"
    stood_s = sum(_speed(drive.frames[index]) < _STANDING_MPS for index in held) * drive.recording.period_s
    return "waited for it" if stood_s >= _MIN_WAIT_S else ""


def _slowing_since(drive: RecordedDrive, index: int) -> int:
    """The ego may see a hazard coming, so braking that is under way in this frame counts from its start."""
    while index > 0 and _speed(drive.frames[index - 1]) > max(_speed(drive.frames[index]), _STANDING_MPS):
        index -= 1
    return index


def slowed_for(drive: RecordedDrive, span: tuple[int, int], actor_ids: Collection[int]) -> str:
    """How the ego slowed or waited for these actors, or nothing if it did not."""
    frames = drive.around(_slowing_since(drive, span[0]), span[1], after_s=_REACTION_S)
    # An ego that only pulls away has no cause to name, but the moments before show that its expert names them.
    decisions = drive.decisions(drive.around(frames[0].index, frames[-1].index, _REACTION_S))
    return _slowing(drive, _held_back(drive, frames, decisions, actor_ids))


def assess(
    drive: RecordedDrive, track: Sequence[Sighting], span: tuple[int, int], companions: Collection[int] = ()
) -> tuple[bool, str]:
    """The verdict and its evidence. `companions` are the event's other actors, such as the rest of a flow."""
    frames = drive.around(*span, after_s=_REACTION_S)
    actor_ids = {track[0].actor.id, *companions}
    gap_m = min(camera.gap_m(each.actor, drive.frames[each.frame]) for each in track)
    gap = f"The smallest gap was {gap_m:.1f} m."
    decisions = drive.decisions(frames)
    slowing = slowed_for(drive, span, actor_ids)
    steering = ""
    if _left_lane_beside(drive, track, decisions):
        steering = "moved aside for it" if comes_from_behind(track[0].actor) else "steered round it"
    if action := " and ".join(filter(None, (slowing, steering))):
        return gap_m > camera.CONTACT_M, f"The ego {action}. {gap}"
    fall_from, fall_to = _largest_fall(frames)
    if fall_from - fall_to >= _MIN_LOSS_MPS or fall_to < _STANDING_MPS:
        return False, f"The ego slowed or stood, but for {_other_reason(frames, decisions)}. {gap}"
    return False, f"The ego did not slow or swerve for it. {gap}"
