"""The modifying services of OBD-II, UDS, KWP2000 and GMLAN, which all use ISO-TP."""

from typing import Final

from mypy_extensions import i64

from gatewayd.engine.diagnostic_request import NO_ADDRESS, DiagnosticRequest
from gatewayd.engine.transport.conformance import is_padded_from
from gatewayd.engine.transport.identifiers import (
    get_destination_address,
    get_pdu_format,
    has_address_byte,
    is_iso_tp_pdu_format,
)
from gatewayd.engine.transport.iso_tp import (
    MIN_PADDING_BYTES,
    SINGLE_FRAME,
    find_message_start,
    get_frame_type,
    has_legal_size,
    read_message_size,
)
from gatewayd.frames.frame import Frame

MIN_UDS_SERVICE: Final = 0x10  # lower services are OBD-II
SUBFUNCTION_MASK: Final = 0x7F  # the top bit only suppresses the response
SESSION_CONTROL: Final = 0x10
MODIFYING_SESSIONS: Final = (0x02, 0x04, 0x05, 0x06)  # programming, safety; KWP2000 0x85 and 0x86
ROUTINE_CONTROL: Final = 0x31
REQUEST_ROUTINE_RESULTS: Final = 0x03
ROUTINE_RESULTS_BYTES: Final = 4  # with the routine's ID; KWP2000's shorter `31 03` starts one
COMMON_READ_SERVICES: Final = (0x19, 0x1A, 0x21, 0x22, 0x3E)  # codes, data, tester present
# What a tester usually sends. On a manufacturer's ID, any other service needs clear padding.
COMMON_SERVICES: Final = (0x10, 0x11, 0x14, 0x27, 0x28, 0x2E, 0x2F, 0x31, 0x34, 0x36, 0x85)
SUBFUNCTION_SERVICES: Final = (0x11, 0x27, 0x32, 0x85, 0x87)  # for which 0 is reserved
MAX_UNPADDED_BYTES: Final = 3  # longer ordinary payloads often start with their own length
ANY_SIZE: Final = 0xFFFF_FFFF

# The purpose, and the minimum and maximum size of a request. A response is 0x40 higher.
MODIFYING_SERVICES: Final[dict[int, tuple[str, int, int]]] = {
    0x04: ("clear emission codes", 1, 1),
    0x08: ("control a system", 2, 7),
    SESSION_CONTROL: ("enter a programming session", 2, 3),
    0x11: ("reset", 1, 2),
    0x14: ("clear codes", 1, 5),
    0x27: ("unlock", 2, ANY_SIZE),
    0x28: ("control communication", 1, 5),
    0x2E: ("write data", 2, ANY_SIZE),
    0x2F: ("control an output", 2, ANY_SIZE),
    0x30: ("control an output", 2, ANY_SIZE),
    ROUTINE_CONTROL: ("control a routine", 2, ANY_SIZE),
    0x32: ("stop a routine", 2, ANY_SIZE),
    0x34: ("begin a download", 2, ANY_SIZE),
    0x35: ("begin an upload", 2, ANY_SIZE),
    0x36: ("transfer data", 2, ANY_SIZE),
    0x37: ("end a transfer", 1, ANY_SIZE),
    0x38: ("transfer a file", 2, ANY_SIZE),
    0x39: ("stop a routine", 2, ANY_SIZE),
    0x3B: ("write data", 2, ANY_SIZE),
    0x3D: ("write memory", 2, ANY_SIZE),
    0x83: ("set timing", 2, ANY_SIZE),
    0x84: ("secured request", 2, ANY_SIZE),
    0x85: ("control code setting", 2, 5),
    0x86: ("respond on an event", 2, ANY_SIZE),
    0x87: ("control the link", 2, 5),
    0xA5: ("enter programming mode", 2, 2),
    0xAE: ("control a device", 2, ANY_SIZE),
}


def parse_uds_request(frame: Frame, pci_index: i64, is_strict: bool) -> DiagnosticRequest | None:
    """Returns the modifying request that `frame` starts. `is_strict` requires legal sizes."""
    start = find_message_start(frame, pci_index)
    if start < 0:
        return None
    service, size = frame.get_byte(start), read_message_size(frame, pci_index, start)
    definition = MODIFYING_SERVICES.get(service)
    subfunction = frame.get_byte(start + 1) & SUBFUNCTION_MASK
    if definition is None or size == 0 or _is_read_only(service, subfunction, size):
        return None
    purpose, min_size, max_size = definition
    is_legal = min_size <= size <= max_size and has_legal_size(frame, pci_index, start, size)
    if is_strict and not is_legal:
        return None
    if is_strict and size > 1 and subfunction == 0 and service in SUBFUNCTION_SERVICES:
        return None
    is_distinctive = _is_delimited(frame, pci_index)
    address = _find_ecu_address(frame, pci_index)
    return DiagnosticRequest(f"{service:02X}", purpose, address, is_distinctive)


def is_read_request(frame: Frame) -> bool:
    """Whether `frame` is a padded single frame that polls an ECU."""
    pci_index = i64(has_address_byte(frame.can_id))
    size = frame.get_byte(pci_index)
    return (
        0 < size < frame.length - pci_index
        and frame.get_byte(pci_index + 1) in COMMON_READ_SERVICES
        and is_padded_from(frame, pci_index + 1 + size)
    )


def is_tester_frame(frame: Frame, pci_index: i64) -> bool:
    """Whether `frame` starts a request, of any kind, in a form that ordinary data rarely has."""
    start = find_message_start(frame, pci_index)
    size = read_message_size(frame, pci_index, start)
    if start < 0 or not has_legal_size(frame, pci_index, start, size):
        return False
    service = frame.get_byte(start)
    is_common = service in COMMON_SERVICES or service in COMMON_READ_SERVICES
    return is_common or _is_delimited(frame, pci_index)


def _is_delimited(frame: Frame, pci_index: i64) -> bool:
    """Whether the padding or the frame's length confirms the size of a single frame."""
    start = find_message_start(frame, pci_index)
    size = read_message_size(frame, pci_index, start)
    padding_bytes = frame.length - start - size
    if get_frame_type(frame, pci_index) != SINGLE_FRAME:
        return False
    if padding_bytes == 0:
        return size <= MAX_UNPADDED_BYTES
    return padding_bytes >= MIN_PADDING_BYTES and is_padded_from(frame, start + size)


def has_irregular_padding(frame: Frame, pci_index: i64) -> bool:
    start = find_message_start(frame, pci_index)
    return not is_padded_from(frame, start + read_message_size(frame, pci_index, start))


def is_obd_request(request: DiagnosticRequest) -> bool:
    return int(request.service, 16) < MIN_UDS_SERVICE


def _is_read_only(service: i64, subfunction: i64, size: i64) -> bool:
    if service == SESSION_CONTROL:
        return subfunction not in MODIFYING_SESSIONS
    is_results_request = subfunction == REQUEST_ROUTINE_RESULTS and size >= ROUTINE_RESULTS_BYTES
    return service == ROUTINE_CONTROL and is_results_request


def _find_ecu_address(frame: Frame, pci_index: i64) -> i64:
    if is_iso_tp_pdu_format(get_pdu_format(frame.can_id)):
        return get_destination_address(frame.can_id)
    return frame.get_byte(0) if pci_index else i64(NO_ADDRESS)
