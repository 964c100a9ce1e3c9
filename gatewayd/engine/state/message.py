"""All measurements of one known ID."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u8

from gatewayd.engine.state.arrival_rate import ArrivalRate
from gatewayd.engine.state.clock_tracker import ClockTracker, create_empty_track
from gatewayd.engine.state.payload import PayloadModel
from gatewayd.engine.state.signal import SignalState
from gatewayd.frames.frame import Frame
from gatewayd.model.schema import Message, Signal


@final
class MessageState:
    def __init__(self, message: Message, signals: list[Signal], tables: vec[u8]) -> None:
        self.message: Final = message
        self.channel_index: i64 = -1  # where the ID is being sent; -1 before its first frame
        self.is_in_transfer = False  # whether a protocol tracker expected the current frame
        self.arrival_rate: Final = ArrivalRate(float(message.period))
        self.clock: Final = ClockTracker(message)
        self.payload_model: Final = PayloadModel(message, tables)
        page_period = message.period * len(message.pages)
        self.signals: Final = [
            SignalState(signal, self.payload_model.pages[signal.page_index], page_period)
            for signal in signals
        ]
        self.wire_track: Final = create_empty_track()  # every frame, regardless of its sender
        self.previous_wire_track: Final = create_empty_track()  # the same, one frame earlier

    def move_to_channel(self, channel_index: i64) -> None:
        self.channel_index = channel_index

    def advance_wire_track(self, frame: Frame, now: i64) -> float:
        """Returns the timing residual of `frame`, in nanoseconds."""
        self.previous_wire_track.copy_from(self.wire_track)
        return self.clock.advance_track(self.wire_track, frame, now, False)
