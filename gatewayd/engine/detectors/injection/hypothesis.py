"""One way to split an ID's recent frames between the genuine sender and an intruder."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from gatewayd.engine.state.clock_tracker import SenderTrack
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.frames.frame import Frame

# How an intruder produces payloads.
METHOD_REPEAT: Final = 0  # repeats its own
METHOD_REPLAY: Final = 1  # plays a recording
METHOD_EDIT: Final = 2  # edits genuine frames


@final
@mypyc_attr(acyclic=True)
class IntruderTrack:
    def __init__(
        self, previous_frame: Frame, last_frame: Frame, last_time: i64, period: float, lag: i64
    ) -> None:
        self.previous_frame = previous_frame
        self.last_frame = last_frame
        self.last_time = last_time
        self.period = period  # mean gap in nanoseconds; 0 until its second frame
        self.lag = lag  # nanoseconds from a genuine frame to its last frame
        self.method: i64 = METHOD_EDIT
        self.is_novel = False  # its last payload was unlike the learning data


NO_INTRUDER: Final = IntruderTrack(NO_FRAME, NO_FRAME, 0, 0.0, 0)


@final
@mypyc_attr(acyclic=True)
class Hypothesis:
    def __init__(
        self, genuine: SenderTrack, is_novel: bool, intruder: IntruderTrack, cost: float
    ) -> None:
        self.genuine = genuine
        self.is_novel = is_novel  # the last genuine payload was unlike the learning data
        self.intruder = intruder
        self.cost = cost  # bits, relative to the best hypothesis
        # How this hypothesis explains the current frame. `AssociationCosts` sets these.
        self.next_is_novel = False
        self.next_method: i64 = METHOD_EDIT
        self.next_intruder_is_novel = False
