"""Reader for pcap and pcapng captures of SocketCAN. Scapy parses the container."""

import io
import struct
from collections.abc import Iterator

from gatewayd.common.errors import require_extra
from gatewayd.frames.frame import (
    BRS_FLAG,
    ERROR_FLAG,
    ESI_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    MICROSECOND,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    SECOND,
    WORD_BYTES,
    Frame,
    make_frame,
)
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.base import CHANNEL_NAME_PATTERN, DEFAULT_CHANNEL
from gatewayd.logs.parsers.binary import BATCH_FRAMES, ChunkStream, stop_at_corruption
from gatewayd.logs.source import Chunks, InputSource
from gatewayd.logs.validation import (
    BAD_ID,
    BAD_LENGTH,
    BAD_TIMESTAMP,
    DLC_LENGTHS,
    MAX_TIMESTAMP_SECONDS,
    BadLineError,
    make_remote_frame,
)

MAX_BLOCK_BYTES = 16 << 20  # Wireshark's own limit

_SOCKETCAN_LINK_TYPE = 227
_COOKED_LINK_TYPE = 113
_COOKED_V2_LINK_TYPE = 276
_CAN_PROTOCOL, _CAN_FD_PROTOCOL, _CAN_XL_PROTOCOL = b"\0\x0c", b"\0\x0d", b"\0\x0e"
_FRAME_HEADERS = {order: struct.Struct(f"{order}IBBxB") for order in "<>"}
_FRAME_HEADER_BYTES = 8
_FD_FRAME_BYTES = 72
_XL_LENGTH_FLAG = 0x80


class _CaptureStream(io.BufferedReader):
    """Records a short read: Scapy treats a truncated file as a complete one."""

    is_truncated = False

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size > MAX_BLOCK_BYTES:
            raise ValueError(f"a block exceeds {MAX_BLOCK_BYTES:,} bytes")
        data = super().read(size)
        self.is_truncated |= 0 < len(data) < size
        return data


def read_pcap(
    chunks: Chunks, source: InputSource, diagnostics: ReadDiagnostics
) -> Iterator[list[Frame]]:
    frames: list[Frame] = []
    stream = _CaptureStream(ChunkStream(chunks))
    batch_size = 1 if source.is_pipe else BATCH_FRAMES  # a pipe may be a live capture
    with stop_at_corruption("capture", diagnostics):
        for frame in _read_frames(stream, diagnostics):
            frames.append(frame)
            if len(frames) == batch_size:
                yield frames
                frames = []
        if stream.is_truncated:
            diagnostics.add_warning("the capture is truncated; read up to the truncation")
    if frames:
        yield frames


def _read_frames(stream: _CaptureStream, diagnostics: ReadDiagnostics) -> Iterator[Frame]:
    with require_extra("pcap"):
        from gatewayd.logs.parsers.pcap_container import open_capture

    reader = open_capture(stream)
    for number, (packet, metadata) in enumerate(reader, 1):
        if hasattr(metadata, "sec"):
            link_type, interface = reader.linktype, None
            timestamp_ns = metadata.sec * SECOND + metadata.usec * (
                1 if reader.nano else MICROSECOND
            )
        else:
            link_type, interface = metadata.linktype, metadata.ifname
            ticks = -1 if metadata.tshigh is None else metadata.tshigh << 32 | metadata.tslow
            timestamp_ns = ticks * SECOND // metadata.tsresol
        try:
            if not 0 <= timestamp_ns < MAX_TIMESTAMP_SECONDS * SECOND:
                raise BadLineError(BAD_TIMESTAMP)
            frame = _parse_packet(packet, link_type, reader.endian, timestamp_ns)
        except BadLineError as error:
            diagnostics.record_skipped(str(error), number, "", "packet")
            continue
        if frame is None:
            diagnostics.add_warning(f"packets that are not CAN (link type {link_type}) are ignored")
            continue
        frame.channel_index = diagnostics.register_channel(
            _get_channel(packet, link_type, interface)
        )
        yield frame


def _get_channel(packet: bytes, link_type: int, interface: bytes | None) -> str:
    if link_type == _COOKED_V2_LINK_TYPE:
        return f"if{int.from_bytes(packet[4:8])}"  # the capturing host's interface index
    name = CHANNEL_NAME_PATTERN.search((interface or b"").replace(b" ", b"_"))
    return name[0].decode() if name else DEFAULT_CHANNEL


def _parse_packet(
    packet: bytes, link_type: int, host_order: str, timestamp_ns: int
) -> Frame | None:
    """Returns None for another protocol. A cooked capture has the ID in the host's byte order."""
    if link_type == _SOCKETCAN_LINK_TYPE:
        return _parse_frame(packet, ">", False, timestamp_ns)
    if link_type == _COOKED_LINK_TYPE:
        protocol, body = packet[14:16], packet[16:]
    elif link_type == _COOKED_V2_LINK_TYPE:
        protocol, body = packet[:2], packet[20:]
    else:
        return None
    if protocol not in (_CAN_PROTOCOL, _CAN_FD_PROTOCOL, _CAN_XL_PROTOCOL):
        return None
    return _parse_frame(body, host_order, protocol == _CAN_FD_PROTOCOL, timestamp_ns)


def _parse_frame(body: bytes, byte_order: str, is_fd: bool, timestamp_ns: int) -> Frame:
    """Parses the kernel's `can_frame` or `canfd_frame`, which may be cut after its payload."""
    if len(body) < _FRAME_HEADER_BYTES:
        raise BadLineError(BAD_LENGTH)
    can_id, length, fd_flags, raw_dlc = _FRAME_HEADERS[byte_order].unpack_from(body)
    if length & _XL_LENGTH_FLAG:
        raise BadLineError("CAN XL is not supported")
    if not can_id & (EXTENDED_FLAG | ERROR_FLAG) and can_id & ~REMOTE_FLAG > 0xFFF:
        raise BadLineError(BAD_ID)
    if can_id & REMOTE_FLAG:
        return make_remote_frame(timestamp_ns, can_id, length, 0, 0)
    data = body[_FRAME_HEADER_BYTES : _FRAME_HEADER_BYTES + length]
    if len(data) < length or length not in DLC_LENGTHS:
        raise BadLineError(BAD_LENGTH)
    # Old kernels left a classic frame's flags byte uninitialised, and set no FD_FLAG.
    has_fd_flag = fd_flags & ~(BRS_FLAG | ESI_FLAG) == FD_FLAG and not raw_dlc
    if is_fd or has_fd_flag or length > WORD_BYTES or len(body) == _FD_FRAME_BYTES:
        flags = FD_FLAG | fd_flags & (BRS_FLAG | ESI_FLAG)
    else:
        flags = raw_dlc << RAW_DLC_SHIFT if length == WORD_BYTES < raw_dlc < 16 else 0
    return make_frame(timestamp_ns, can_id, data, flags)
