"""States, for one signal, which forgeries the model stops. Sizes are in raw counts."""

import math
from dataclasses import dataclass
from statistics import median

from gatewayd.engine.detectors.masquerade import plausibility
from gatewayd.engine.state.checkpoints import CHECKPOINT_INTERVAL_NS
from gatewayd.engine.state.signal import TOLERATED_MARGINS
from gatewayd.model.schema import Message, ReferenceSignal, Signal


@dataclass(frozen=True)
class Protection:
    """A limit is the largest forgery that passes in steady driving; None if any size does."""

    step_limit: float | None = None
    drift_limit: float | None = None
    detection_ns: int | None = None  # of a step just above `step_limit`
    gap: str = ""  # why no step is stopped


def assess_protection(message: Message, signal: Signal) -> Protection:
    value_range = signal.high - signal.low
    references = [item for item in signal.references if item.margin < value_range]
    if not signal.references:
        return Protection(gap="no other signal predicts it")
    if not references:
        return Protection(gap="no reference was validated")
    if message.get_level("jump") != "enforce":
        return Protection(gap="its jump check only reports")
    step_limit, detection_ns = min(_list_step_limits(message, signal, references))
    if step_limit >= value_range:
        return Protection(gap="it moves too fast for references this weak")
    return Protection(step_limit, _compute_drift_limit(message, signal), detection_ns)


def _list_step_limits(
    message: Message, signal: Signal, references: list[ReferenceSignal]
) -> list[tuple[float, int]]:
    """Return the limit and the detection time of each way to confirm a jump."""
    minimum = plausibility.compute_forged_jump_limit(signal)
    latency_ns = CHECKPOINT_INTERVAL_NS + message.period * len(message.pages)
    settling_ns = plausibility.compute_confirmation_delay(signal)
    departure = min(_get_band_width(item) + TOLERATED_MARGINS * item.margin for item in references)
    abrupt_limit = max(
        minimum,
        departure / (1 - plausibility.CONTRADICTED_JUMP_FRACTION),
        min(
            plausibility.FORGED_JUMP_STEPS * signal.max_step,
            plausibility.FORGED_RAMP_CHANGES * signal.max_change or math.inf,
        ),
    )
    persistence_ns = max(settling_ns, plausibility.PERSISTENCE_NS)
    return [(abrupt_limit, latency_ns + settling_ns)] + [
        (max(minimum, _get_band_width(item) + item.tolerance), latency_ns + persistence_ns)
        for item in references
        if item.tolerance
    ]


def _compute_drift_limit(message: Message, signal: Signal) -> float | None:
    copies = [item for item in signal.references if item.is_copy]
    if not (copies and signal.drift_enforced and message.get_level("slide") == "enforce"):
        return None
    limit = max(
        min(_get_band_width(item) + item.tolerance for item in copies),
        *(
            _get_band_width(item) + plausibility.FORGED_DRIFT_MARGINS * item.margin
            for item in signal.references
        ),
    )
    is_reachable = all(item.detects_drift for item in signal.references)
    return limit if is_reachable and limit < signal.high - signal.low else None


def _get_band_width(reference: ReferenceSignal) -> float:
    return median(high - low for low, high in zip(reference.below, reference.above, strict=True))
