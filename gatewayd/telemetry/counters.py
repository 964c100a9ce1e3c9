"""A snapshot of the gateway's cumulative counters, as sent to the reporter."""

from typing import Final

from msgspec import Struct, field

LATENCY_BOUNDS_MICROSECONDS: Final = (
    5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000,
)  # fmt: skip
LINK_STATES: Final = ("up", "down", "absent", "bus-off")
MAX_LISTED_GAPS: Final = 5


class OutcomeCount(Struct, array_like=True):
    verdict: str
    action: str  # the action of `protect` mode, also in `shadow` mode
    reason: str
    frame_count: int


class CoverageCounters(Struct, kw_only=True):
    """Frames since the model was loaded. The keys are CAN IDs."""

    is_matched: bool = True  # if not, the learned checks are off
    frame_count: int = 0
    unknown_frame_count: int = 0
    unknown_id_count: int = 0
    unknown_counts: dict[int, int] = {}  # only the MAX_LISTED_GAPS most frequent IDs
    novel_counts: dict[int, int] = {}  # frames with unseen values, for the model's IDs


class ChannelCounters(Struct, kw_only=True):
    """Counters for the frames received on one channel."""

    name: str
    outcomes: list[OutcomeCount] = []  # only those that have occurred
    error_frames: int = 0
    forwarded: int = 0
    queued: int = 0  # currently in the other channel's transmit queue
    losses: dict[str, int] = {}  # frames that should have been forwarded, by cause
    link: str = "up"  # one of LINK_STATES
    bits: int = 0
    bitrate: int = 0  # 0 if unknown
    latency_buckets: list[int] = []  # not cumulative: one per bound, plus an overflow bucket
    latency_nanoseconds: int = 0  # sum of all latencies
    model_mismatch: bool = False  # the traffic does not match the model, so learned checks are off
    coverage: CoverageCounters = field(default_factory=CoverageCounters)


class Counters(Struct, kw_only=True):
    mode: str
    model: str  # digest
    config: str = ""  # digest
    channels: list[ChannelCounters]
    faults: dict[str, int] = {}  # by name
    rule_matches: dict[str, int] = {}  # by rule name
    # Set by the reporter, by severity.
    incidents: dict[str, int] = {}
    open_incidents: dict[str, int] = {}

    @property
    def model_mismatch(self) -> bool:
        return any(channel.model_mismatch for channel in self.channels)
