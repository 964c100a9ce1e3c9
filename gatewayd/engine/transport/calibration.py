"""XCP and CCP sessions. Neither protocol has fixed IDs, so the CONNECT exchange identifies them."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.engine.transport import ccp, xcp
from gatewayd.engine.transport.conformance import EXPECTED, ORDINARY, PLAUSIBLE
from gatewayd.frames.frame import MILLISECOND, Frame

NO_PROTOCOL: Final = 0
XCP: Final = 1
CCP: Final = 2

CONNECT_TIMEOUT_NS: Final = 100 * MILLISECOND  # four times CCP's limit


@final
class PendingConnect:
    """The last CONNECT of one protocol, on any ID."""

    def __init__(self) -> None:
        self.sender: CalibrationRole | None = None
        self.time: i64 = MIN_TIMESTAMP_NS
        self.counter: i64 = 0  # CCP only


@final
class CalibrationRole:
    """What one ID does in a session."""

    def __init__(self) -> None:
        self.protocol: i64 = NO_PROTOCOL  # of the commands that it sends
        self.is_confirmed = False  # whether its CONNECT was answered
        self.is_responder = False  # it sends responses and measurement data, of any content


@final
class CalibrationTracker:
    """Tracks one ID. A session outlasts DISCONNECT, because its IDs have no other use."""

    def __init__(self, xcp_connect: PendingConnect, ccp_connect: PendingConnect) -> None:
        self.role: Final = CalibrationRole()
        self._xcp_connect: Final = xcp_connect
        self._ccp_connect: Final = ccp_connect

    def track_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the conformance grade of `frame`."""
        role = self.role
        if role.is_responder or self._accept_response(frame, now):
            role.is_responder = True
            return EXPECTED
        if role.protocol != NO_PROTOCOL:
            is_command = xcp.is_command(frame) if role.protocol == XCP else ccp.is_command(frame)
            if not is_command:
                role.protocol, role.is_confirmed = NO_PROTOCOL, False
            elif role.is_confirmed:
                return EXPECTED
        if xcp.is_connect(frame):
            self._record_connect(XCP, self._xcp_connect, frame, now)
        elif ccp.is_connect(frame):
            self._record_connect(CCP, self._ccp_connect, frame, now)
        # Many ordinary payloads look like CCP commands, so those count only once confirmed.
        return PLAUSIBLE if role.protocol == XCP else ORDINARY

    def _record_connect(
        self, protocol: i64, connect: PendingConnect, frame: Frame, now: i64
    ) -> None:
        self.role.protocol = protocol
        connect.sender, connect.time, connect.counter = self.role, now, ccp.get_counter(frame)

    def _accept_response(self, frame: Frame, now: i64) -> bool:
        if xcp.is_connect_response(frame):
            connect = self._xcp_connect
        elif ccp.is_acknowledgement(frame, self._ccp_connect.counter):
            connect = self._ccp_connect
        else:
            return False
        sender = connect.sender
        if sender is None or sender is self.role or now - connect.time > CONNECT_TIMEOUT_NS:
            return False
        sender.is_confirmed = True
        return True
