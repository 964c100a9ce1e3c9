"""The CAN frame type and its flags."""

from typing import Final, final

from librt.strings import read_u64_le
from mypy_extensions import i64, mypyc_attr, u64

from gatewayd.frames.swar import keep_low_bytes

# Time units, in nanoseconds.
MICROSECOND: Final = 1_000
MILLISECOND: Final = 1_000_000
SECOND: Final = 1_000_000_000

# Bits of `can_id`, as in the kernel: standard 0x100 and extended 0x100 are different messages.
EXTENDED_FLAG: Final = 0x8000_0000
REMOTE_FLAG: Final = 0x4000_0000
ERROR_FLAG: Final = 0x2000_0000
ID_MASK: Final = 0x1FFF_FFFF

# Bits of `flags`. The low byte is the kernel's `canfd_frame.flags`.
BRS_FLAG: Final = 0x01
ESI_FLAG: Final = 0x02
FD_FLAG: Final = 0x04
UNTIMED_FLAG: Final = 0x100  # the source has no usable time: `timestamp_ns` only orders frames
LABELLED_FLAG: Final = 0x200  # the log has a ground-truth label for this frame
ATTACK_LABEL_FLAG: Final = 0x400  # that label is "attack"; the engine reads neither label flag
RAW_DLC_SHIFT: Final = 12  # four bits: a classic 8-byte frame's DLC of 9 to 15, else 0

WORD_BYTES: Final = 8


@final
@mypyc_attr(acyclic=True)
class Frame:
    """Immutable once a reader has yielded it, so references may be retained.

    `head` holds the first eight payload bytes as a little-endian integer: a classic frame then
    costs one allocation and compares in one instruction. `tail` holds the rest of an FD payload,
    zero-padded to whole words. A remote frame has a `length` and no payload. `channel_index`
    counts from 0.
    """

    def __init__(
        self,
        timestamp_ns: i64,
        can_id: i64,
        length: i64,
        head: u64,
        tail: bytes,
        flags: i64,
        channel_index: i64,
    ) -> None:
        self.timestamp_ns = timestamp_ns
        self.can_id = can_id
        self.length = length
        self.head = head
        self.tail = tail
        self.flags = flags
        self.channel_index = channel_index

    @property
    def data(self) -> bytes:
        if self.can_id & REMOTE_FLAG:
            return b""
        return (int(self.head).to_bytes(WORD_BYTES, "little") + self.tail)[: self.length]

    def get_word(self, index: i64) -> u64:
        """Returns the eight payload bytes at offset `8 * index`, zero-padded past the end."""
        if index == 0:
            return self.head
        offset = (index - 1) * WORD_BYTES
        return read_u64_le(self.tail, offset) if offset < len(self.tail) else u64(0)

    def get_byte(self, index: i64) -> i64:
        return i64((self.get_word(index >> 3) >> u64((index & 7) << 3)) & 0xFF)

    def has_same_payload(self, other: Frame) -> bool:
        if self.head != other.head or self.length != other.length:
            return False
        return self.length <= WORD_BYTES or self.tail == other.tail

    def with_data(self, data: bytes) -> Frame:
        return make_frame(self.timestamp_ns, self.can_id, data, self.flags, self.channel_index)

    def with_payload_of(self, other: Frame) -> Frame:
        can_id, length = self.can_id, other.length
        return Frame(
            self.timestamp_ns,
            can_id,
            length,
            other.head,
            other.tail,
            self.flags,
            self.channel_index,
        )

    def with_word(self, index: i64, word: u64) -> Frame:
        """Returns a copy with word `index` replaced. Bytes past `length` are discarded."""
        offset = index * WORD_BYTES
        if offset >= self.length:
            return self
        head, tail, word = self.head, self.tail, keep_low_bytes(word, self.length - offset)
        if index == 0:
            head = word
        else:
            tail = (
                tail[: offset - WORD_BYTES]
                + int(word).to_bytes(WORD_BYTES, "little")
                + tail[offset:]
            )
        return Frame(
            self.timestamp_ns, self.can_id, self.length, head, tail, self.flags, self.channel_index
        )

    def with_timestamp(self, timestamp_ns: i64) -> Frame:
        return Frame(
            timestamp_ns,
            self.can_id,
            self.length,
            self.head,
            self.tail,
            self.flags,
            self.channel_index,
        )

    def __repr__(self) -> str:
        body = f"{format_can_id(self.can_id)}#{self.data.hex().upper()}"
        return f"<Frame {self.timestamp_ns / SECOND:.6f} {body}>"


def make_frame(
    timestamp_ns: i64, can_id: i64, data: bytes, flags: i64 = 0, channel_index: i64 = 0
) -> Frame:
    padded = data + bytes(-len(data) % WORD_BYTES if data else WORD_BYTES)
    return Frame(
        timestamp_ns,
        can_id,
        len(data),
        read_u64_le(padded, 0),
        padded[WORD_BYTES:],
        flags,
        channel_index,
    )


def format_can_id(can_id: i64) -> str:
    """Formats `can_id` as candump does: three hex digits, or eight if it is extended."""
    digits = 8 if can_id & (EXTENDED_FLAG | ERROR_FLAG) else 3
    return f"{can_id & (ID_MASK | ERROR_FLAG):0{digits}X}"
