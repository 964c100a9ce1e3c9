"""Distinguishes a device that was added to the bus from IDs that learning merely missed."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, BusState
from gatewayd.engine.transport.identifiers import get_pgn, get_source_address, is_j1939_network
from gatewayd.engine.verdict import NEW_CONTROLLER, NEW_SENDER, UNKNOWN_ID
from gatewayd.frames.frame import SECOND

MIN_SUSTAINED_NS: Final = 5 * SECOND  # a button press or a warning is shorter
MIN_SUSTAINED_FRAMES: Final = 25
MAX_STREAM_GAP_NS: Final = SECOND  # a longer gap ends a stream
START_UP_NS: Final = 4 * SECOND  # after the bus has settled, slow ECUs still start
WAVE_GAP_NS: Final = 2 * SECOND  # streams that start this close together have one cause
MAX_WAVE_STREAMS: Final = 2  # more are a change of the vehicle's state
MIN_STREAM_FRAMES: Final = 3  # for a stream to count in a wave

CONTROL_PGN_NAMES: Final = {
    0x0000: "TSC1 (torque and speed control)",
    0x0100: "TC1 (transmission control)",
    0x0400: "XBR (external brake request)",
}
MIN_CONTROL_FRAMES: Final = 10  # 100 ms of TSC1


@final
class Wave:
    """Streams of unknown IDs that started together."""

    def __init__(self) -> None:
        self.stream_count: i64 = 0
        self.last_start_time: i64 = MIN_TIMESTAMP_NS


@final
class SenderStream:
    """The current uninterrupted run of frames of one unknown ID."""

    def __init__(self, control_description: str) -> None:
        self.control_description: Final = control_description  # "" unless it is a new controller
        self.start_time: i64 = 0
        self.last_time: i64 = MIN_TIMESTAMP_NS
        self.frame_count: i64 = 0
        self.is_start_up = False
        self.wave: Wave | None = None


@final
class NewSenderDetector:
    """For one channel. With no `learned_ids`, no sender is new."""

    def __init__(self, bus: BusState, learned_ids: list[int]) -> None:
        self._bus: Final = bus
        self._has_model: Final = bool(learned_ids)
        self._is_j1939: Final = is_j1939_network(learned_ids)
        self._learned_sources: Final = {_get_source_key(can_id) for can_id in learned_ids}
        self._wave = Wave()

    def create_stream(self, can_id: i64) -> SenderStream:
        name = CONTROL_PGN_NAMES.get(get_pgn(can_id), "") if self._is_j1939 else ""
        if not name or _get_source_key(can_id) in self._learned_sources:
            return SenderStream("")
        return SenderStream(f"{name} from source address {get_source_address(can_id):02X}")

    def evaluate_frame(self, stream: SenderStream, now: i64, evidence: Evidence) -> None:
        """Always records suspected evidence, since a genuine new sender looks the same."""
        self._extend_stream(stream, now)
        duration, wave = now - stream.start_time, stream.wave
        if stream.control_description and stream.frame_count >= MIN_CONTROL_FRAMES:
            evidence.record_suspected(NEW_CONTROLLER, 0.0, 0.0)
            evidence.subject = stream.control_description
        elif (
            duration >= MIN_SUSTAINED_NS
            and stream.frame_count >= MIN_SUSTAINED_FRAMES
            and not stream.is_start_up
            and wave is not None
            and wave.stream_count <= MAX_WAVE_STREAMS
        ):
            evidence.record_suspected(NEW_SENDER, 0.0, float(duration) / SECOND)
        else:
            evidence.record_suspected(UNKNOWN_ID, 0.0, 0.0)

    def _extend_stream(self, stream: SenderStream, now: i64) -> None:
        if now - stream.last_time > MAX_STREAM_GAP_NS:
            stream.start_time, stream.frame_count = now, 0
            stream.is_start_up = now < self._bus.settled_time + START_UP_NS or not self._has_model
        stream.last_time = now
        stream.frame_count += 1
        if stream.frame_count == MIN_STREAM_FRAMES:
            if now - self._wave.last_start_time > WAVE_GAP_NS:
                self._wave = Wave()
            self._wave.stream_count += 1
            self._wave.last_start_time = now
            stream.wave = self._wave


def _get_source_key(can_id: i64) -> i64:
    """Omits the priority and the destination address."""
    return get_pgn(can_id) * 0x100 + get_source_address(can_id)
