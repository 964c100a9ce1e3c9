"""Detects a known ID on a channel that does not own it."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.channel import ChannelState
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.verdict import WRONG_SIDE
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame

MAX_FORWARDING_DELAY_NS: Final = 50 * MILLISECOND  # of another gateway between the same buses
# After this much silence the sender is gone, so the ID may appear on another channel.
CHANNEL_MOVE_IDLE_NS: Final = SECOND
CHANNEL_MOVE_IDLE_PERIODS: Final = 5

# Results of `evaluate_frame`.
WRONG_CHANNEL: Final = 0  # the evidence has been written
FORWARDED_COPY: Final = 1  # a duplicate, as in a log of both sides of a gateway
MOVED: Final = 2  # the ID now belongs to the frame's channel
CONTESTED: Final = 3  # two matched channels send the ID, so there are two senders
UNDECIDED: Final = 4  # neither channel has matched the model yet


@final
class WrongChannelDetector:
    """`channels` is indexed by `Frame.channel_index`, and may grow."""

    def __init__(self, channels: list[ChannelState], model_channel_count: i64) -> None:
        self._channels: Final = channels
        self._model_channel_count = model_channel_count

    def evaluate_frame(
        self, state: MessageState, frame: Frame, now: i64, evidence: Evidence
    ) -> i64:
        """Call for a frame whose channel differs from `state.channel_index`."""
        if _is_forwarded_copy(state, frame, now):
            return FORWARDED_COPY
        result = self._classify_crossing(state, self._channels[frame.channel_index], now)
        if result == WRONG_CHANNEL:
            evidence.record_confirmed(WRONG_SIDE, 0.0, 0.0)
        return result

    def _classify_crossing(self, state: MessageState, channel: ChannelState, now: i64) -> i64:
        owner_index: i64 = state.message.channel
        is_owner = owner_index == channel.model_channel_index
        if not is_owner and any(
            other.is_matched() and other.model_channel_index == owner_index
            for other in self._channels
        ):
            return WRONG_CHANNEL
        idle_limit = CHANNEL_MOVE_IDLE_NS + CHANNEL_MOVE_IDLE_PERIODS * state.message.period
        is_idle = now - state.arrival_rate.last_time >= idle_limit
        if is_idle or (is_owner and self._model_channel_count > 1):
            return MOVED
        is_current_matched = self._channels[state.channel_index].is_matched()
        if channel.is_matched():
            return CONTESTED if is_current_matched else MOVED
        return WRONG_CHANNEL if is_current_matched else UNDECIDED


def _is_forwarded_copy(state: MessageState, frame: Frame, now: i64) -> bool:
    """Whether `frame` repeats one of the ID's last three frames from another channel."""
    wire = state.wire_track
    if wire.last_frame is NO_FRAME or wire.last_time < now - MAX_FORWARDING_DELAY_NS:
        return False
    recent = (wire.last_frame, wire.previous_frame, state.previous_wire_track.previous_frame)
    return any(
        other.channel_index != frame.channel_index and other.has_same_payload(frame)
        for other in recent
    )
