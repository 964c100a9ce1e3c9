"""SAE J1939-21 and -81: the transport protocols (TP and ETP), requests and address claims."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.transport.budget import TransferBudget
from gatewayd.engine.transport.conformance import (
    EXPECTED,
    ORDINARY,
    PLAUSIBLE,
    VALID,
    is_padded_from,
)
from gatewayd.engine.transport.identifiers import (
    ETP_CONTROL_PDU_FORMAT,
    ETP_DATA_PDU_FORMAT,
    TP_CONTROL_PDU_FORMAT,
    TP_DATA_PDU_FORMAT,
    get_destination_address,
    get_pdu_format,
    get_pgn,
    get_source_address,
)
from gatewayd.frames.frame import MILLISECOND, Frame

J1939_FRAME_BYTES: Final = 8
PGN_BYTES: Final = 3
MAX_PGN: Final = 0x3FFFF
GLOBAL_ADDRESS: Final = 0xFF

ACKNOWLEDGEMENT_PDU_FORMAT: Final = 0xE8
REQUEST_PDU_FORMAT: Final = 0xEA
ADDRESS_CLAIM_PDU_FORMAT: Final = 0xEE
MAX_ACKNOWLEDGEMENT_CODE: Final = 3  # positive, negative, access denied, busy

# Control bytes of connection management.
REQUEST_TO_SEND: Final = 16
CLEAR_TO_SEND: Final = 17
DATA_PACKET_OFFSET: Final = 22  # ETP: announces the next packets, which count from 1
BROADCAST_ANNOUNCE: Final = 32
EXTENDED_REQUEST_TO_SEND: Final = 20
# TP end of message; ETP clear to send and end of message; abort.
OTHER_CONTROL_BYTES: Final = (19, 21, 23, 255)
CONTROL_PGN_OFFSET: Final = 5

RESPONSE_TIMEOUT_NS: Final = 1250 * MILLISECOND  # T2 and T3 of J1939-21
MAX_TABLE_ENTRIES: Final = 512  # open windows, or requests; a bus has at most 254 addresses


def read_pgn(frame: Frame, offset: i64) -> i64:
    low_bits = frame.get_byte(offset + 1) << 8 | frame.get_byte(offset)
    return frame.get_byte(offset + 2) << 16 | low_bits


def is_network_management_id(can_id: i64) -> bool:
    """Whether `can_id` is that of a request, an acknowledgement or an address claim."""
    return get_pdu_format(can_id) in (
        ACKNOWLEDGEMENT_PDU_FORMAT,
        REQUEST_PDU_FORMAT,
        ADDRESS_CLAIM_PDU_FORMAT,
    )


@final
class PacketWindow:
    """The sequence numbers that one sender may transmit next."""

    def __init__(self, first_sequence: i64, packet_count: i64) -> None:
        self.first_sequence: Final = first_sequence
        self.last_sequence: Final = first_sequence + packet_count - 1


@final
class J1939Network:
    """What the IDs of a network have announced and requested. A full table starts again."""

    def __init__(self) -> None:
        self._windows: dict[int, PacketWindow] = {}
        self._request_times: dict[int, int] = {}

    def open_window(self, source: i64, destination: i64, window: PacketWindow) -> None:
        if len(self._windows) >= MAX_TABLE_ENTRIES:
            self._windows.clear()
        self._windows[destination << 8 | source] = window

    def find_window(self, source: i64, destination: i64) -> PacketWindow | None:
        return self._windows.get(destination << 8 | source)

    def record_request(self, pgn: i64, now: i64) -> None:
        if len(self._request_times) >= MAX_TABLE_ENTRIES:
            self._request_times.clear()
        self._request_times[pgn] = now

    def find_request_time(self, pgn: i64, now: i64) -> i64:
        """Returns the time of a request for `pgn` that has not timed out, or -1."""
        time: i64 = self._request_times.get(pgn, -1)
        return time if now - time < RESPONSE_TIMEOUT_NS else i64(-1)


@final
class J1939Tracker:
    """Tracks one extended ID."""

    def __init__(self, can_id: i64, network: J1939Network, budget: TransferBudget) -> None:
        self._network: Final = network
        self._budget: Final = budget
        self._pdu_format: Final = get_pdu_format(can_id)
        self._pgn: Final = get_pgn(can_id)
        self._source: Final = get_source_address(can_id)
        self._destination: Final = get_destination_address(can_id)
        self._window: PacketWindow | None = None
        self._last_sequence: i64 = 0
        self._max_sequence: i64 = 0  # the highest in `_window` so far
        self._answered_request_time: i64 = -1

    def track_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the conformance grade of `frame`."""
        pdu_format = self._pdu_format
        if pdu_format == REQUEST_PDU_FORMAT:
            return self._track_request(frame, now)
        if frame.length == J1939_FRAME_BYTES:
            if pdu_format in (TP_CONTROL_PDU_FORMAT, ETP_CONTROL_PDU_FORMAT):
                return self._track_control_frame(frame)
            if pdu_format in (TP_DATA_PDU_FORMAT, ETP_DATA_PDU_FORMAT):
                return self._track_data_frame(frame)
            if pdu_format == ADDRESS_CLAIM_PDU_FORMAT and self._destination == GLOBAL_ADDRESS:
                return VALID
            if pdu_format == ACKNOWLEDGEMENT_PDU_FORMAT:
                has_code = frame.get_byte(0) <= MAX_ACKNOWLEDGEMENT_CODE
                if has_code and read_pgn(frame, CONTROL_PGN_OFFSET) <= MAX_PGN:
                    return VALID
        # One response for each request, so that a request does not cover a stream.
        request_time = self._network.find_request_time(self._pgn, now)
        if request_time <= self._answered_request_time:
            return ORDINARY
        self._answered_request_time = request_time
        return VALID

    def _track_request(self, frame: Frame, now: i64) -> i64:
        pgn = read_pgn(frame, 0)
        if frame.length < PGN_BYTES or pgn > MAX_PGN or not is_padded_from(frame, PGN_BYTES):
            return ORDINARY
        self._network.record_request(pgn, now)
        return VALID

    def _track_control_frame(self, frame: Frame) -> i64:
        control, network = frame.get_byte(0), self._network
        source, destination = self._source, self._destination
        if read_pgn(frame, CONTROL_PGN_OFFSET) > MAX_PGN:
            return ORDINARY
        if control in (REQUEST_TO_SEND, BROADCAST_ANNOUNCE):
            network.open_window(source, destination, PacketWindow(1, frame.get_byte(3)))
        elif control == DATA_PACKET_OFFSET:
            network.open_window(source, destination, PacketWindow(1, frame.get_byte(1)))
        elif control == CLEAR_TO_SEND:  # from the receiver, which may ask for packets again
            window = PacketWindow(frame.get_byte(2), frame.get_byte(1))
            network.open_window(destination, source, window)
        elif control != EXTENDED_REQUEST_TO_SEND and control not in OTHER_CONTROL_BYTES:
            return ORDINARY
        if control in (REQUEST_TO_SEND, EXTENDED_REQUEST_TO_SEND):
            self._budget.expect_reply()
            return VALID
        return EXPECTED if self._budget.consume_reply() else VALID

    def _track_data_frame(self, frame: Frame) -> i64:
        sequence, last_sequence = frame.get_byte(0), self._last_sequence
        self._last_sequence = sequence
        is_in_order = sequence == last_sequence + 1
        window = self._network.find_window(self._source, self._destination)
        if window is not None:
            if window is not self._window:
                self._window, self._max_sequence = window, window.first_sequence - 1
            is_in_order = is_in_order or sequence == window.first_sequence
            if is_in_order and self._max_sequence < sequence <= window.last_sequence:
                self._max_sequence = sequence
                self._budget.expect_reply()
                return EXPECTED
        return PLAUSIBLE if is_in_order or sequence == 1 else ORDINARY
