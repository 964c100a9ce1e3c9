"""Well-formed ISO-TP and J1939 transfers with random data, like compressed firmware."""

from itertools import batched
from random import Random

from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, Frame, make_frame

MAX_ISOTP_BYTES = 4095  # the limit of a first frame's 12-bit length
MAX_J1939_PACKETS = 255
J1939_WINDOW_PACKETS = 16  # per clear-to-send
DM1_PGN = (0xFECA).to_bytes(3, "little")  # active trouble codes
TP_CONTROL_ID, TP_DATA_ID = EXTENDED_FLAG | 0x1CEC0000, EXTENDED_FLAG | 0x1CEB0000
ENGINE_ADDRESS, TRANSMISSION_ADDRESS, TOOL_ADDRESS, GLOBAL_ADDRESS = 0x00, 0x03, 0xF9, 0xFF
REQUEST_TO_SEND, CLEAR_TO_SEND, END_OF_MESSAGE_ACK, BROADCAST_ANNOUNCE = 0x10, 0x11, 0x13, 0x20


class _FrameSequence:
    def __init__(self, start_ns: int) -> None:
        self._time_ns = start_ns
        self.rng = Random(start_ns)
        self.frames: list[Frame] = []

    def append_frame(self, delay_ms: int, can_id: int, data: bytes) -> None:
        self._time_ns += delay_ms * MILLISECOND
        self.frames.append(make_frame(self._time_ns, can_id, data.ljust(8, b"\xff")))

    def append_j1939_packet(self, delay_ms: int, addresses: int, number: int) -> None:
        self.append_frame(delay_ms, TP_DATA_ID | addresses, bytes([number]) + self.rng.randbytes(7))


def generate_isotp_transfers(
    start_ns: int, tester_id: int, ecu_id: int, transfer_count: int
) -> list[Frame]:
    """Return UDS ReadDataByIdentifier exchanges, with one consecutive frame per millisecond."""
    sequence = _FrameSequence(start_ns)
    for identifier in range(transfer_count):
        sequence.append_frame(20, tester_id, bytes([0x03, 0x22, 0xF1, identifier]))
        response = bytes([0x62, 0xF1, identifier]) + sequence.rng.randbytes(MAX_ISOTP_BYTES - 3)
        sequence.append_frame(20, ecu_id, (0x1000 | len(response)).to_bytes(2) + response[:6])
        sequence.append_frame(20, tester_id, bytes([0x30, 0, 1]))
        for number, offset in enumerate(range(6, len(response), 7), 1):
            data = bytes([0x20 | number % 16]) + response[offset : offset + 7]
            sequence.append_frame(20 if number == 1 else 1, ecu_id, data)
    return sequence.frames


def generate_j1939_connection(start_ns: int) -> list[Frame]:
    """Return a connection-mode transfer of the maximum length from the engine to a tool."""
    sequence = _FrameSequence(start_ns)
    to_tool, to_engine = TOOL_ADDRESS << 8 | ENGINE_ADDRESS, ENGINE_ADDRESS << 8 | TOOL_ADDRESS
    request = _build_control_payload(REQUEST_TO_SEND, MAX_J1939_PACKETS, J1939_WINDOW_PACKETS)
    sequence.append_frame(0, TP_CONTROL_ID | to_tool, request)
    for window in batched(range(1, MAX_J1939_PACKETS + 1), J1939_WINDOW_PACKETS, strict=False):
        clearance = bytes([CLEAR_TO_SEND, len(window), window[0], 0xFF, 0xFF]) + DM1_PGN
        sequence.append_frame(20, TP_CONTROL_ID | to_engine, clearance)
        for number in window:
            sequence.append_j1939_packet(20 if number == window[0] else 2, to_tool, number)
    acknowledgement = _build_control_payload(END_OF_MESSAGE_ACK, MAX_J1939_PACKETS)
    sequence.append_frame(20, TP_CONTROL_ID | to_engine, acknowledgement)
    return sequence.frames


def generate_j1939_broadcast(start_ns: int, packet_count: int = 60) -> list[Frame]:
    sequence, addresses = _FrameSequence(start_ns), GLOBAL_ADDRESS << 8 | TRANSMISSION_ADDRESS
    announcement = _build_control_payload(BROADCAST_ANNOUNCE, packet_count)
    sequence.append_frame(1, TP_CONTROL_ID | addresses, announcement)
    for number in range(1, packet_count + 1):
        sequence.append_j1939_packet(50, addresses, number)
    return sequence.frames


def _build_control_payload(control_byte: int, packet_count: int, window: int = 0xFF) -> bytes:
    size = (7 * packet_count).to_bytes(2, "little")
    return bytes([control_byte]) + size + bytes([packet_count, window]) + DM1_PGN
