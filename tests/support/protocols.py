"""Builds frames from candump text, and grades them with the protocol trackers."""

from gatewayd.engine.transport.tracker import ProtocolSessions, ProtocolTracker
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame
from gatewayd.gateway.can_ids import parse_can_id

GRADE_LETTERS = "opve"  # ordinary, plausible, valid, expected


def build_frames(*texts, start=2 * SECOND, gap=MILLISECOND):
    """Each of `texts` is `ID#payload`, where spaces are ignored, or a pause in nanoseconds."""
    frames, time_ns = [], start
    for text in texts:
        if isinstance(text, int):
            time_ns += text
            continue
        can_id, payload = text.split("#")
        frames.append(make_frame(time_ns, parse_can_id(can_id), bytes.fromhex(payload)))
        time_ns += gap
    return frames


def grade_frames(frames):
    """Return one of GRADE_LETTERS for each frame."""
    sessions, trackers, letters = ProtocolSessions(), {}, []
    for frame in frames:
        if frame.can_id not in trackers:
            trackers[frame.can_id] = ProtocolTracker(frame.can_id, sessions, True)
        letters.append(GRADE_LETTERS[trackers[frame.can_id].track_frame(frame, frame.timestamp_ns)])
    return "".join(letters)


def grade_texts(*texts):
    return grade_frames(build_frames(*texts))
