"""One gateway channel: routes its IDs, and decides whether its traffic matches the model."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64

from gatewayd.engine.detectors.unknown_id import UnknownIdDetector
from gatewayd.engine.state.channel import MATCH_TIMED_OUT, TRAFFIC_MATCHED, ChannelState
from gatewayd.engine.state.message import MessageState
from gatewayd.frames.frame import MILLISECOND, SECOND

STANDARD_ID_COUNT: Final = 0x800

MATCH_WINDOW_PERIODS: Final = 3  # of the fastest quarter of the IDs, so that each is seen twice
FAST_ID_QUANTILE: Final = 4  # that quarter
MIN_MATCH_WINDOW_NS: Final = 300 * MILLISECOND  # three periods of the common 100 ms IDs
WINDOW_TOLERANCE_DIVISOR: Final = 10  # a learned period may be a tenth above its nominal value
MISMATCH_TIMEOUT_NS: Final = 3 * SECOND  # allows ECUs to start before a mismatch is reported
MISMATCH_TIMEOUT_WINDOWS: Final = 3  # the same for a bus of slow IDs
MIN_WINDOW_FRAMES: Final = 2  # one frame shows no rate
MIN_RATE_FRACTION: Final = 0.4  # of the learned rate: tolerates loss, rejects a slower namesake

MIN_MATCHING_IDS: Final = 3  # fewer may match by coincidence
MIN_MATCHING_PER_FOREIGN_ID: Final = 4  # another vehicle of the same make shares many IDs
SUFFICIENT_MATCH_FRACTION: Final = 0.9  # so that added foreign IDs cannot prevent a match


@final
class ChannelMonitor:
    """`messages` is parallel to `Model.messages`."""

    def __init__(
        self,
        index: i64,
        name: str,
        state: ChannelState,
        messages: list[MessageState],
        unknown_ids: UnknownIdDetector,
    ) -> None:
        self.name = name
        self.state: Final = state
        self.unknown_ids: Final = unknown_ids
        self.next_match_time: i64 = -1
        self.mismatch_description = ""  # valid while `state.is_mismatched()`
        self._index = index
        self._messages = messages
        own_index = state.model_channel_index
        is_own = [message.message.channel == own_index for message in messages]
        self._standard_routes: Final = vec[i32]([-1] * STANDARD_ID_COUNT)
        self._other_routes: dict[int, int] = {}
        # If two model channels have the same ID, this channel's message is written last and wins.
        for monitor_index in sorted(range(len(messages)), key=is_own.__getitem__):
            can_id = messages[monitor_index].message.can_id
            if can_id < STANDARD_ID_COUNT:
                self._standard_routes[can_id] = monitor_index
            else:
                self._other_routes[can_id] = monitor_index
        periods = sorted([m.message.period for i, m in enumerate(messages) if is_own[i]])
        fast_period = periods[len(periods) // FAST_ID_QUANTILE] if periods else 0
        window = max(MIN_MATCH_WINDOW_NS, MATCH_WINDOW_PERIODS * fast_period)
        max_span = window + window // WINDOW_TOLERANCE_DIVISOR
        self._window_ns: i64 = window
        self._expected_count = sum(
            [period * MATCH_WINDOW_PERIODS <= max_span for period in periods]
        )
        self._own_message_count = len(periods)
        self._previous_frame_counts = [0] * len(messages)
        self._start_time: i64 = -1  # since then, the traffic has contradicted the model

    def find_monitor_index(self, can_id: i64) -> i64:
        """Returns the index into `Model.messages`, or -1 for an unknown ID."""
        if can_id < STANDARD_ID_COUNT:
            return i64(self._standard_routes[can_id])
        return self._other_routes.get(can_id, -1)

    def enable_checks(self) -> None:
        self.state.handle_event(TRAFFIC_MATCHED)

    def match_traffic(self, now: i64, is_timed: bool, model_channels: list[str]) -> str:
        """Compares the traffic since the previous call with the model. Returns a notice, or ""."""
        elapsed = now - self.next_match_time + self._window_ns
        self.next_match_time = now + self._window_ns
        if self._start_time < 0:
            self._start_time = now
            return ""
        matching_channels = self._list_matching_channels(elapsed, is_timed)
        own_count = matching_channels.count(self.state.model_channel_index)
        foreign_count = self._count_foreign_ids()
        was_mismatched = self.state.is_mismatched()
        if self._is_match(own_count, len(matching_channels), foreign_count):
            self.enable_checks()
            notice = f"{self.name} matches the model now: its checks are on"
            return notice if was_mismatched else ""
        if not self._is_contradicted(own_count, len(matching_channels), foreign_count):
            self._start_time = now
        timeout = max(MISMATCH_TIMEOUT_NS, MISMATCH_TIMEOUT_WINDOWS * self._window_ns)
        if was_mismatched or now - self._start_time < timeout or not model_channels:
            return ""
        self.state.handle_event(MATCH_TIMED_OUT)
        cause = "another vehicle, or a bus that was not recorded?"
        if len(matching_channels) > 2 * own_count + foreign_count:
            other = next(i for i in matching_channels if i != self.state.model_channel_index)
            cause = f"it carries the IDs of {model_channels[other]}: swapped ports?"
        self.mismatch_description = (
            f"{self.name} does not match the model ({cause}); only floods and fuzzing are stopped"
        )
        return self.mismatch_description

    def _is_match(self, own_count: int, matching_count: int, foreign_count: int) -> bool:
        required_count = max(min(MIN_MATCHING_IDS, self._expected_count), 1)
        if own_count < required_count or 2 * own_count <= matching_count:
            return False
        return (
            own_count >= MIN_MATCHING_PER_FOREIGN_ID * foreign_count
            or own_count >= SUFFICIENT_MATCH_FRACTION * self._expected_count
        )

    def _is_contradicted(self, own_count: int, matching_count: int, foreign_count: int) -> bool:
        """Whether there is traffic that does not belong here. Missing traffic shows nothing.

        On a parked vehicle few IDs are awake, and some of them are never sent while it drives.
        """
        if matching_count > own_count and 2 * own_count <= matching_count:
            return True
        if foreign_count < max(min(MIN_MATCHING_IDS, self._expected_count), 1):
            return False
        known_count = sum(
            state.channel_index == self._index and _has_known_length(state)
            for state in self._messages
        )
        if 2 * known_count >= self._own_message_count:
            return known_count < MIN_MATCHING_PER_FOREIGN_ID * foreign_count
        return known_count < foreign_count

    def _list_matching_channels(self, elapsed: i64, is_timed: bool) -> list[int]:
        """Returns the model channel of each ID that had its learned length and rate here."""
        model_channel_indices: list[int] = []
        for index, state in enumerate(self._messages):
            frame_count = state.arrival_rate.frame_count - self._previous_frame_counts[index]
            self._previous_frame_counts[index] = state.arrival_rate.frame_count
            if state.channel_index != self._index or frame_count < MIN_WINDOW_FRAMES:
                continue
            min_count = MIN_RATE_FRACTION * float(elapsed) / float(state.message.period)
            if _has_known_length(state) and (not is_timed or float(frame_count) > min_count):
                model_channel_indices.append(state.message.channel)
        return model_channel_indices

    def _count_foreign_ids(self) -> int:
        return self.unknown_ids.established_count + sum(
            state.channel_index == self._index and not _has_known_length(state)
            for state in self._messages
        )


def _has_known_length(state: MessageState) -> bool:
    return state.payload_model.has_known_length(state.wire_track.last_frame)
