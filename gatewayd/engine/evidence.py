"""What detectors found in a frame. `policy` turns it into a verdict."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.diagnostic_request import DiagnosticRequest
from gatewayd.engine.state.payload import PageState
from gatewayd.engine.state.signal import SignalState
from gatewayd.engine.verdict import NO_REASON, Reason


@final
class Forgery:
    """The extent of a confirmed masquerade, which a repair needs."""

    def __init__(
        self,
        page: PageState,
        suspect_signals: list[tuple[SignalState, float]],
        is_corrupt: bool,
        is_localized: bool,
        duration_ns: i64,
    ) -> None:
        self.page: Final = page  # the layout that the genuine frame would have had
        self.suspect_signals: Final = suspect_signals  # each with its last trusted value
        self.is_corrupt: Final = is_corrupt  # invalid checksum or random bytes
        self.is_localized: Final = is_localized  # only `suspect_signals` have false values
        self.duration_ns: Final = duration_ns  # since confirmation


@final
class Evidence:
    """One instance is reused for every frame; a later finding replaces an earlier one.

    Evidence is confirmed if clean traffic does not produce it, and otherwise suspected. Confirmed
    evidence is structural if that holds on any vehicle; otherwise it rests on what was learned.
    """

    def __init__(self) -> None:
        self.reason = NO_REASON
        self.is_confirmed = False
        self.is_structural = False
        # An independent observation contradicts a suspected frame, so it is more than novel.
        self.is_corroborated = False
        self.subject = ""  # the signal, feature or request that `reason` refers to
        self.expected = 0.0
        self.observed = 0.0
        self.forgery: Forgery | None = None
        self.request: DiagnosticRequest | None = None  # valid while `reason` is DIAGNOSTIC

    def clear(self) -> None:
        if self.reason is not NO_REASON:
            self.record(NO_REASON, False, 0.0, 0.0)

    def record_suspected(self, reason: Reason, expected: float, observed: float) -> None:
        self.record(reason, False, expected, observed)

    def record_confirmed(self, reason: Reason, expected: float, observed: float) -> None:
        self.record(reason, True, expected, observed)

    def record_structural(self, reason: Reason, expected: float, observed: float) -> None:
        self.record(reason, True, expected, observed)
        self.is_structural = True

    def record(self, reason: Reason, is_confirmed: bool, expected: float, observed: float) -> None:
        """Resets `subject` and `forgery`; the detector sets them afterwards if they apply."""
        self.reason = reason
        self.is_confirmed = is_confirmed
        self.is_structural = False
        self.is_corroborated = False
        self.expected = expected
        self.observed = observed
        self.subject = ""
        self.forgery = None
