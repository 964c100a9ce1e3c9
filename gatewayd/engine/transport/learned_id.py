"""Protocol tracking on an ID that is in the model."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.transport.conformance import EXPECTED, ORDINARY, VALID
from gatewayd.engine.transport.identifiers import is_manufacturer_id
from gatewayd.engine.transport.j1939 import is_network_management_id
from gatewayd.engine.transport.tracker import ProtocolSessions, ProtocolTracker
from gatewayd.frames.frame import Frame

MAX_ORDINARY_SURPLUS_FRAMES: Final = 8  # a log may start in the middle of a transfer


@final
class LearnedIdTracker:
    """Stops for good on a periodic ID that carries ordinary data.

    Its receivers would decode any frame as signals, so a transfer there is an injection.
    """

    def __init__(self, can_id: i64, is_periodic: bool, sessions: ProtocolSessions) -> None:
        self.is_active = True
        self.is_in_transfer = False  # whether the last frame was EXPECTED
        allows_calibration = is_manufacturer_id(can_id) and not is_periodic
        self._tracker: Final = ProtocolTracker(can_id, sessions, allows_calibration)
        self._is_periodic: Final = is_periodic
        self._is_protocol_id: Final = is_manufacturer_id(can_id) or is_network_management_id(can_id)
        self._ordinary_surplus: i64 = 0

    def track_frame(self, frame: Frame, now: i64) -> bool:
        """Returns whether a protocol accounts for `frame`."""
        grade = self._tracker.track_frame(frame, now)
        self.is_in_transfer = grade == EXPECTED
        if grade == EXPECTED or (grade == VALID and self._is_protocol_id):
            self._ordinary_surplus -= self._ordinary_surplus > -MAX_ORDINARY_SURPLUS_FRAMES
            return True
        if self._is_periodic and (grade == ORDINARY or not self._is_protocol_id):
            self._ordinary_surplus += 1
            self.is_active = self._ordinary_surplus < MAX_ORDINARY_SURPLUS_FRAMES
        return False
