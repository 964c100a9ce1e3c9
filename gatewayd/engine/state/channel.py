"""Whether the traffic on one gateway channel has matched the model."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.transition_table import TransitionTable

# States. MATCHED is final, so that an attacker cannot switch the learned checks off.
PENDING: Final = 0
MISMATCHED: Final = 1
MATCHED: Final = 2

# Events.
TRAFFIC_MATCHED: Final = 0
MATCH_TIMED_OUT: Final = 1

TRANSITIONS: Final = TransitionTable(
    {
        PENDING: {TRAFFIC_MATCHED: MATCHED, MATCH_TIMED_OUT: MISMATCHED},
        MISMATCHED: {TRAFFIC_MATCHED: MATCHED},
        MATCHED: {},
    }
)


@final
class ChannelState:
    def __init__(self, model_channel_index: i64) -> None:
        self.model_channel_index: Final = model_channel_index  # -1 if it is not in the model
        self._state: i64 = PENDING

    def is_matched(self) -> bool:
        return self._state == MATCHED

    def is_mismatched(self) -> bool:
        return self._state == MISMATCHED

    def handle_event(self, event: i64) -> None:
        self._state = TRANSITIONS.get_next_state(self._state, event)
