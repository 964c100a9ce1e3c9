"""CANopen (CiA 301) on its predefined IDs: network management (NMT) and service data (SDO)."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.transport.conformance import EXPECTED, ORDINARY, PLAUSIBLE, VALID
from gatewayd.frames.frame import SECOND, WORD_BYTES, Frame

NODE_MASK: Final = 0x7F
NMT_ID: Final = 0x000
SDO_SERVER_BASE: Final = 0x580
SDO_CLIENT_BASE: Final = 0x600
HEARTBEAT_BASE: Final = 0x700

NMT_COMMAND_BYTES: Final = 2
NMT_COMMANDS: Final = (0x01, 0x02, 0x80, 0x81, 0x82)  # start, stop, pre-operational, two resets
NMT_STATES: Final = (0x00, 0x04, 0x05, 0x7F)  # boot-up, stopped, operational, pre-operational

# A client's command specifiers: the top three bits of the first byte.
INITIATE_DOWNLOAD: Final = 1
INITIATE_UPLOAD: Final = 2
BLOCK_UPLOAD: Final = 5
BLOCK_DOWNLOAD: Final = 6
ABORT_COMMAND: Final = 0x80  # the whole byte, from either side
BLOCK_END_RESPONSE: Final = 0xA1  # from the receiver of the blocks
SEQUENCE_MASK: Final = 0x7F  # the top bit marks the last segment
MIN_OBJECT_INDEX: Final = 0x1000  # lower indices define data types
SDO_TIMEOUT_NS: Final = 5 * SECOND  # a server may erase its flash memory between two blocks


def is_canopen_id(can_id: i64) -> bool:
    base = can_id & ~NODE_MASK
    has_node = base in (SDO_SERVER_BASE, SDO_CLIENT_BASE, HEARTBEAT_BASE) and can_id != base
    return has_node or can_id == NMT_ID


@final
class SdoChannel:
    """What the client ID and the server ID of one node share."""

    def __init__(self) -> None:
        self.request_command: i64 = 0  # of an unanswered initiation, else 0
        self.request_object: i64 = 0  # its index and subindex
        self.is_open = False
        self.block_sender_base: i64 = 0  # 0 outside a block transfer
        self.client_frame_count: i64 = 0
        self.server_frame_count: i64 = 0
        self.last_time: i64 = 0


@final
class CanOpenTracker:
    """Tracks one ID for which `is_canopen_id` holds. `channel` is that of its node."""

    def __init__(self, can_id: i64, channel: SdoChannel) -> None:
        self._base: Final = can_id & ~NODE_MASK
        self._channel: Final = channel
        self._last_command: i64 = -1
        self._last_sequence: i64 = 0
        self._peer_frame_count: i64 = 0  # at this ID's last frame

    def track_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the conformance grade of `frame`."""
        if self._base == NMT_ID:
            return self._track_nmt_command(frame)
        if self._base == HEARTBEAT_BASE:  # node guarding toggles the top bit
            is_state = frame.length == 1 and frame.get_byte(0) & 0x7F in NMT_STATES
            return VALID if is_state else ORDINARY
        return self._track_sdo_frame(frame, now) if frame.length == WORD_BYTES else ORDINARY

    def _track_nmt_command(self, frame: Frame) -> i64:
        """A master addresses its nodes back to back, and has no reason to repeat a command."""
        command, node = frame.get_byte(0), frame.get_byte(1)
        if frame.length != NMT_COMMAND_BYTES or command not in NMT_COMMANDS or node > NODE_MASK:
            return ORDINARY
        last_command, self._last_command = self._last_command, command << 8 | node
        return VALID if self._last_command == last_command else EXPECTED

    def _track_sdo_frame(self, frame: Frame, now: i64) -> i64:
        channel, command = self._channel, frame.get_byte(0)
        if now - channel.last_time > SDO_TIMEOUT_NS:
            channel.is_open, channel.request_command, channel.block_sender_base = False, 0, 0
        is_reply = self._take_turn()
        if channel.block_sender_base == self._base and command != ABORT_COMMAND:
            last_sequence = 0 if is_reply else self._last_sequence
            self._last_sequence = command & SEQUENCE_MASK
            grade = EXPECTED if self._last_sequence > last_sequence else PLAUSIBLE
        else:
            grade = self._track_sdo_command(frame, is_reply)
        if grade != ORDINARY:
            channel.last_time = now
        return grade

    def _track_sdo_command(self, frame: Frame, is_reply: bool) -> i64:
        channel, command = self._channel, frame.get_byte(0)
        index = frame.get_byte(2) << 8 | frame.get_byte(1)
        requested_object = index << 8 | frame.get_byte(3)
        if command in (ABORT_COMMAND, BLOCK_END_RESPONSE):
            channel.block_sender_base = 0
        if self._base == SDO_CLIENT_BASE:
            if _is_initiation(command) and index >= MIN_OBJECT_INDEX:
                channel.request_command, channel.request_object = command, requested_object
                if not (channel.is_open and is_reply):
                    has_no_data = frame.head >> 32 == 0
                    return VALID if has_no_data else PLAUSIBLE
        elif channel.request_command and requested_object == channel.request_object:
            specifier = 0 if command == ABORT_COMMAND else channel.request_command >> 5
            channel.block_sender_base = _get_block_sender_base(specifier)
            channel.is_open, channel.request_command = True, 0
        return EXPECTED if channel.is_open and is_reply else ORDINARY

    def _take_turn(self) -> bool:
        """Counts a frame. Returns whether the peer has sent one since this ID's last frame."""
        channel = self._channel
        if self._base == SDO_CLIENT_BASE:
            channel.client_frame_count += 1
            peer_frame_count = channel.server_frame_count
        else:
            channel.server_frame_count += 1
            peer_frame_count = channel.client_frame_count
        is_reply = peer_frame_count != self._peer_frame_count
        self._peer_frame_count = peer_frame_count
        return is_reply


def _is_initiation(command: i64) -> bool:
    """Reserved bits and block subcommands are zero."""
    return (
        command & 0xF0 == INITIATE_DOWNLOAD << 5
        or command == INITIATE_UPLOAD << 5
        or command & 0xFB == BLOCK_UPLOAD << 5
        or command & 0xF9 == BLOCK_DOWNLOAD << 5
    )


def _get_block_sender_base(specifier: i64) -> i64:
    if specifier == BLOCK_DOWNLOAD:
        return SDO_CLIENT_BASE
    return SDO_SERVER_BASE if specifier == BLOCK_UPLOAD else i64(0)
