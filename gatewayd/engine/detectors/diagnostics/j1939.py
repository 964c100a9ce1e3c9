"""The modifying diagnostic messages (DM) of SAE J1939-73, at any priority."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from gatewayd.engine.diagnostic_request import DiagnosticRequest
from gatewayd.engine.transport.conformance import is_padded_from
from gatewayd.engine.transport.identifiers import (
    ETP_CONTROL_PDU_FORMAT,
    TP_CONTROL_PDU_FORMAT,
    get_destination_address,
    get_pdu_format,
    get_source_address,
)
from gatewayd.engine.transport.j1939 import (
    BROADCAST_ANNOUNCE,
    CONTROL_PGN_OFFSET,
    EXTENDED_REQUEST_TO_SEND,
    J1939_FRAME_BYTES,
    REQUEST_PDU_FORMAT,
    REQUEST_TO_SEND,
    read_pgn,
)
from gatewayd.frames.frame import Frame

REQUEST_2_PDU_FORMAT: Final = 0xC9
CODE_CLEARING_SERVICES: Final = {0xFECC: "DM3", 0xFED3: "DM11"}  # by requested PGN

DM7_PDU_FORMAT: Final = 0xE3
DM13_PDU_FORMAT: Final = 0xDF
DM14_PDU_FORMAT: Final = 0xD9
DM16_PDU_FORMAT: Final = 0xD7
DM17_PDU_FORMAT: Final = 0xD6
DM22_PDU_FORMAT: Final = 0xC3
PURPOSES: Final = {
    "DM3": "clear codes",
    "DM7": "run a test",
    "DM11": "clear codes",
    "DM13": "stop broadcasts",
    "DM14": "change memory",
    "DM16": "write memory",
    "DM17": "load a program",
    "DM22": "clear a code",
}

DM7_RESULT_TEST_IDS: Final = (246, 247, 250)  # these only ask for stored results
DM7_PARAMETER_BYTES: Final = 4
DM13_NETWORK_LOW_BITS: Final = 0x55_5555  # twelve 2-bit commands, where 0 stops broadcasts
DM14_READ: Final = 1
DM14_MODIFYING_COMMANDS: Final = (0, 2, 6)  # erase, write and boot load
DM22_CLEAR_COMMANDS: Final = (0x01, 0x11)  # a previously active code, or an active one
ADDRESS_COUNT: Final = 256


def is_j1939_request_id(can_id: i64) -> bool:
    return get_pdu_format(can_id) in (REQUEST_PDU_FORMAT, REQUEST_2_PDU_FORMAT)


def is_j1939_command_id(can_id: i64) -> bool:
    """Whether `can_id` may carry a modifying message other than a request, or announce one."""
    return get_pdu_format(can_id) in (
        DM7_PDU_FORMAT,
        DM13_PDU_FORMAT,
        DM14_PDU_FORMAT,
        DM16_PDU_FORMAT,
        DM17_PDU_FORMAT,
        DM22_PDU_FORMAT,
        TP_CONTROL_PDU_FORMAT,
        ETP_CONTROL_PDU_FORMAT,
    )


@final
class J1939RequestParser:
    """DM16 carries memory contents in both directions, so this remembers who is reading."""

    def __init__(self) -> None:
        self._reader_by_ecu: Final = vec[i64]([-1] * ADDRESS_COUNT)

    def parse_request(self, frame: Frame) -> DiagnosticRequest | None:
        """For an ID that satisfies `is_j1939_request_id` or `is_j1939_command_id`."""
        service = self._find_service(frame)
        if not service:
            return None
        is_distinctive = service not in ("DM16", "DM17")  # any payload is legal
        address = get_destination_address(frame.can_id)
        return DiagnosticRequest(service, PURPOSES[service], address, is_distinctive)

    def _find_service(self, frame: Frame) -> str:
        if is_j1939_request_id(frame.can_id):
            return CODE_CLEARING_SERVICES.get(read_pgn(frame, 0), "")
        if frame.length != J1939_FRAME_BYTES:
            return self._find_data_service(frame, get_pdu_format(frame.can_id) << 8)
        pdu_format, first_byte = get_pdu_format(frame.can_id), frame.get_byte(0)
        if pdu_format == DM14_PDU_FORMAT:
            return self._track_memory_access(frame)
        if pdu_format == DM7_PDU_FORMAT:
            is_test = first_byte not in DM7_RESULT_TEST_IDS
            return "DM7" if is_test and is_padded_from(frame, DM7_PARAMETER_BYTES) else ""
        if pdu_format == DM13_PDU_FORMAT:
            commands = i64(frame.head & 0xFF_FFFF)
            return "DM13" if ~(commands | commands >> 1) & DM13_NETWORK_LOW_BITS else ""
        if pdu_format == DM22_PDU_FORMAT:
            return "DM22" if first_byte in DM22_CLEAR_COMMANDS else ""
        if pdu_format in (DM16_PDU_FORMAT, DM17_PDU_FORMAT):
            return self._find_data_service(frame, pdu_format << 8)
        if first_byte in (REQUEST_TO_SEND, EXTENDED_REQUEST_TO_SEND, BROADCAST_ANNOUNCE):
            return self._find_data_service(frame, read_pgn(frame, CONTROL_PGN_OFFSET))
        return ""

    def _track_memory_access(self, frame: Frame) -> str:
        command = frame.get_byte(1) >> 1 & 7
        if command == DM14_READ:
            ecu_address = get_destination_address(frame.can_id)
            self._reader_by_ecu[ecu_address] = get_source_address(frame.can_id)
        return "DM14" if command in DM14_MODIFYING_COMMANDS else ""

    def _find_data_service(self, frame: Frame, pgn: i64) -> str:
        if pgn == DM16_PDU_FORMAT << 8:
            reader = self._reader_by_ecu[get_source_address(frame.can_id)]
            return "" if reader == get_destination_address(frame.can_id) else "DM16"
        return "DM17" if pgn == DM17_PDU_FORMAT << 8 else ""
