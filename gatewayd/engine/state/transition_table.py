"""Transition tables for state machines. States and events are integers: `Enum` is too slow."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64


@final
class TransitionTable:
    """`transitions[state][event]` is the next state. An unlisted event leaves the state as it is.

    States and events are numbered from 0, and every state has a row.
    """

    def __init__(self, transitions: dict[int, dict[int, int]]) -> None:
        event_count = 1 + max([event for row in transitions.values() for event in row])
        self._event_count: i64 = event_count
        self._next_states: Final = vec[i64](
            [
                transitions[state].get(event, state)
                for state in range(len(transitions))
                for event in range(event_count)
            ]
        )

    def get_next_state(self, state: i64, event: i64) -> i64:
        return self._next_states[state * self._event_count + event]
