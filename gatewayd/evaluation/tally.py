"""Detection and repair counts, which can be summed over episodes, logs and vehicles."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from statistics import median


@dataclass
class Tally:
    seconds: float = 0
    genuine: int = 0
    harmed: int = 0  # genuine frames that were dropped or modified
    harmed_ids: Counter[int] = field(default_factory=Counter)
    suspected: int = 0  # genuine frames with a verdict other than `ok`
    false_alarms: int = 0  # runs of `attack` verdicts on genuine frames
    mismatched_channels: list[str] = field(default_factory=list)  # the model does not match these

    episodes: int = 0
    detection_delays: list[float] = field(default_factory=list)  # seconds, per detected episode

    injected: int = 0
    stopped: int = 0  # injected payloads that were not forwarded

    masquerades: int = 0
    caught: int = 0  # masquerades with enough `attack` verdicts
    noticed: int = 0  # masquerades with enough `suspect` or `attack` verdicts
    forged: int = 0  # attack frames that replaced genuine frames
    flagged: int = 0  # forged frames with an `attack` verdict
    repaired: int = 0

    # Sums over the forged frames whose original payload is known.
    error_delivered: float = 0
    error_undefended: float = 0
    # Sums over those of them that were repaired.
    scored_repairs: int = 0
    corrupted_bytes: int = 0  # unchanged by the attacker, but changed by the repair
    error_repaired: float = 0
    error_held: float = 0  # if the last genuine payload had been sent instead

    @property
    def harm_per_million(self) -> float | None:
        return compute_ratio(1e6 * self.harmed, self.genuine)

    @property
    def stopped_ratio(self) -> float | None:
        return compute_ratio(self.stopped, self.injected)

    @property
    def residual_error_ratio(self) -> float | None:
        """The error that receivers saw, as a fraction of the error without a gateway."""
        return compute_ratio(self.error_delivered, self.error_undefended)

    @property
    def repair_error(self) -> float | None:
        """The mean error of a repair, as a fraction of the signal's range."""
        return compute_ratio(self.error_repaired, self.scored_repairs)

    @property
    def milliseconds_to_detect(self) -> float | None:
        return round(1000 * median(self.detection_delays), 1) if self.detection_delays else None


def sum_tallies(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    field_names = [definition.name for definition in fields(Tally)]
    for tally in tallies:
        for name in field_names:
            setattr(total, name, getattr(total, name) + getattr(tally, name))
    return total


def compute_ratio(numerator: float, denominator: float) -> float | None:
    return round(numerator / denominator, 6) if denominator else None
