"""Builds the monitors of all messages in a model, and connects their signals."""

from collections.abc import Iterator
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import u8

from gatewayd.engine.monitors.message import MessageMonitor
from gatewayd.engine.state.bus import BusState
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.transport.tracker import ProtocolSessions
from gatewayd.model.schema import Model, Signal

MONITORS_PER_BUILD_STEP: Final = 16  # about half a millisecond of work


@final
class MonitorTable:
    """`monitors` is parallel to `Model.messages`. All share `bus` and `sessions`."""

    def __init__(self) -> None:
        self.bus: Final = BusState()
        self.sessions: Final = ProtocolSessions()
        self.monitors: Final[list[MessageMonitor]] = []

    def build_in_steps(self, model: Model) -> Iterator[None]:
        """The table is complete when the iterator is exhausted."""
        tables = vec[u8](model.surprisal_tables)
        definitions: list[list[Signal]] = [[] for _ in model.messages]
        for signal in model.signals:
            definitions[signal.message_index].append(signal)
        for index, message in enumerate(model.messages):
            state = MessageState(message, definitions[index], tables)
            self.monitors.append(MessageMonitor(state, self.bus, self.sessions))
            if index % MONITORS_PER_BUILD_STEP == 0:
                yield
        self._connect_signals(model)

    def _connect_signals(self, model: Model) -> None:
        signals = [signal for monitor in self.monitors for signal in monitor.signals]
        for signal in signals:
            signal.connect_references(signals)
        for index, message in enumerate(model.messages):
            if message.repair is not None:
                self.monitors[index].masquerade.predictor.connect_network(
                    model.repair_networks[index],
                    [signals[i] for i in message.repair.inputs],
                    [signals[i] for i in message.repair.outputs],
                )
