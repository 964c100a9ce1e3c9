"""Predicts the true values of a message's signals with its AM-DDAE."""

from typing import final

from mypy_extensions import i64

from gatewayd.engine.state.signal import NO_VALUE, SignalState
from gatewayd.model.schema import RepairNetwork


@final
class SignalPredictor:
    """The network maps changes of related signals since the anchor to changes of this message's.

    A signal that the network does not predict keeps its last trusted value.
    """

    def __init__(self) -> None:
        self._network: RepairNetwork | None = None
        self._inputs: list[SignalState] = []
        self._outputs: list[SignalState] = []
        self._anchor_values: list[float] = []
        self._prediction_time: i64 = 0
        # Both in units of each signal's `typical_change`.
        self._input_changes: list[float] | None = None
        self._output_changes: list[float] = []

    def connect_network(
        self, network: RepairNetwork, inputs: list[SignalState], outputs: list[SignalState]
    ) -> None:
        self._network = network
        self._inputs = inputs
        self._outputs = outputs

    def set_anchor(self, now: i64) -> None:
        self._anchor_values = [signal.get_fresh_value(now) for signal in self._inputs]

    def update_prediction(self, now: i64) -> None:
        """Runs the network, unless its inputs are the same as in the previous run."""
        network, self._prediction_time = self._network, now
        if network is None:
            return
        changes: list[float] = []
        for signal, anchor in zip(self._inputs, self._anchor_values):  # noqa: B905 (slow in mypyc)
            value = signal.get_fresh_value(now)
            is_known = anchor != NO_VALUE and value != NO_VALUE
            changes.append((value - anchor) / signal.typical_change if is_known else 0.0)
        if changes != self._input_changes:
            self._output_changes, self._input_changes = network(changes), changes

    def get_expected_value(self, signal: SignalState, trusted_value: float) -> float:
        """Returns `trusted_value` plus the predicted change, within what the references allow."""
        value = trusted_value
        for index, output in enumerate(self._outputs):
            if output is signal:
                value = self._apply_change(signal, trusted_value, self._output_changes[index])
        return signal.clamp_to_references(value, self._prediction_time)

    def _apply_change(self, signal: SignalState, trusted_value: float, change: float) -> float:
        # A signal at rest stays at rest until a reference contradicts that.
        is_at_rest = bool(signal.references) and signal.is_at_rest(trusted_value)
        if is_at_rest and not signal.measure_deviation(trusted_value, self._prediction_time):
            return trusted_value
        value = trusted_value + change * signal.typical_change
        return min(max(value, min(signal.low, trusted_value)), max(signal.high, trusted_value))
