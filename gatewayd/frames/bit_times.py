"""The number of nominal bit times for which a frame occupies the bus."""

from typing import Final

from mypy_extensions import i64

from gatewayd.frames.frame import BRS_FLAG, EXTENDED_FLAG, REMOTE_FLAG

DEFAULT_BITRATE: Final = 500_000
DATA_BITRATE_RATIO: Final = 4  # assumed ratio of data to nominal bit rate, with BRS set

# Arbitration, control, CRC, ACK and EOF fields, and the interframe space.
STANDARD_OVERHEAD_BITS: Final = 47
EXTENDED_OVERHEAD_BITS: Final = 67


def count_bit_times(can_id: i64, length: i64, flags: i64) -> i64:
    """Excludes stuff bits."""
    payload_bits = i64(0) if can_id & REMOTE_FLAG else 8 * length
    if flags & BRS_FLAG:
        payload_bits //= DATA_BITRATE_RATIO
    return payload_bits + (
        i64(EXTENDED_OVERHEAD_BITS) if can_id & EXTENDED_FLAG else i64(STANDARD_OVERHEAD_BITS)
    )
