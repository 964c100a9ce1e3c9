"""Runs the protocol trackers that apply to an ID. A new protocol adds its tracker here."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.engine.transport.budget import TransferBudget
from gatewayd.engine.transport.calibration import CalibrationTracker, PendingConnect
from gatewayd.engine.transport.canopen import NODE_MASK, CanOpenTracker, SdoChannel, is_canopen_id
from gatewayd.engine.transport.conformance import EXPECTED, ORDINARY, PLAUSIBLE, VALID
from gatewayd.engine.transport.fast_packet import FastPacketTracker, is_fast_packet_id
from gatewayd.engine.transport.identifiers import (
    MIN_TRANSFER_ID,
    is_diagnostic_id,
    is_transport_id,
)
from gatewayd.engine.transport.iso_tp import IsoTpTracker
from gatewayd.engine.transport.j1939 import J1939Network, J1939Tracker, is_network_management_id
from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, REMOTE_FLAG, SECOND, Frame

ORDINARY_HOLD_NS: Final = SECOND  # after ordinary data, a valid message is likely a coincidence


@final
class ProtocolSessions:
    """The state that IDs share, on all channels: a request and its response have different IDs."""

    def __init__(self) -> None:
        self.budget: Final = TransferBudget()
        self.j1939: Final = J1939Network()
        self.sdo_channels: Final = [SdoChannel() for _ in range(NODE_MASK + 1)]
        self.xcp_connect: Final = PendingConnect()
        self.ccp_connect: Final = PendingConnect()


@final
class ProtocolTracker:
    """Tracks one ID on one channel, in constant memory.

    A calibration session covers any payload: `allows_calibration` is not for ordinary messages.
    """

    def __init__(self, can_id: i64, sessions: ProtocolSessions, allows_calibration: bool) -> None:
        budget = sessions.budget
        self.ordinary_time: i64 = MIN_TIMESTAMP_NS  # of the last frame that no protocol explained
        self.calibration: CalibrationTracker | None = None
        self._normal_iso_tp: IsoTpTracker | None = None
        self._extended_iso_tp: IsoTpTracker | None = None
        self._j1939: J1939Tracker | None = None
        self._fast_packet: FastPacketTracker | None = None
        self._canopen: CanOpenTracker | None = None
        is_priority = can_id & ID_MASK < MIN_TRANSFER_ID
        self._transfer_limit: Final = budget.priority_transfers if is_priority else budget.transfers
        self._message_limit: Final = budget.unsolicited_messages
        if can_id & REMOTE_FLAG:
            return
        if can_id & EXTENDED_FLAG:
            self._j1939 = J1939Tracker(can_id, sessions.j1939, budget)
        elif is_canopen_id(can_id):
            self._canopen = CanOpenTracker(can_id, sessions.sdo_channels[can_id & NODE_MASK])
        is_j1939_transport = is_transport_id(can_id) and not is_diagnostic_id(can_id)
        if is_fast_packet_id(can_id):
            self._fast_packet = FastPacketTracker()
        elif not (is_j1939_transport or is_network_management_id(can_id)):
            self._normal_iso_tp = IsoTpTracker(budget, 0)
            self._extended_iso_tp = IsoTpTracker(budget, 1)
            if allows_calibration:
                self.calibration = CalibrationTracker(sessions.xcp_connect, sessions.ccp_connect)

    def track_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the conformance grade of `frame`: at most PLAUSIBLE once a budget is spent."""
        grade = self.grade_frame(frame, now)
        if grade == EXPECTED:
            return EXPECTED if self._transfer_limit.admit_frame(now) else PLAUSIBLE
        if grade == VALID:
            is_dedicated = now - self.ordinary_time > ORDINARY_HOLD_NS
            return VALID if is_dedicated and self._message_limit.admit_frame(now) else PLAUSIBLE
        return grade

    def grade_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the highest grade that any protocol gives `frame`, regardless of the budget."""
        grade: i64 = ORDINARY
        if (iso_tp := self._normal_iso_tp) is not None:
            grade = iso_tp.track_frame(frame, now)
        if (iso_tp := self._extended_iso_tp) is not None:
            grade = max(grade, iso_tp.track_frame(frame, now))
        if (j1939 := self._j1939) is not None:
            grade = max(grade, j1939.track_frame(frame, now))
        if (fast_packet := self._fast_packet) is not None:
            grade = max(grade, fast_packet.track_frame(frame, now))
        if (canopen := self._canopen) is not None:
            grade = max(grade, canopen.track_frame(frame, now))
        if (calibration := self.calibration) is not None:
            grade = max(grade, calibration.track_frame(frame, now))
        if grade == ORDINARY:
            self.ordinary_time = now
        return grade
