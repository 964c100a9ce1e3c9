"""Lets a parser skip a token that repeats from the previous line."""

from typing import final

from librt.strings import read_u64_le
from mypy_extensions import i64, u64

from gatewayd.frames.frame import WORD_BYTES
from gatewayd.frames.swar import WORD_MASK, keep_low_bytes


@final
class TokenCache:
    """Holds one token and its terminating character, for comparison in two word reads."""

    def __init__(self) -> None:
        self.size: i64 = 0
        self._low: u64 = 1  # with a zero mask, matches nothing
        self._high: u64 = 0
        self._low_mask: u64 = 0
        self._high_mask: u64 = 0

    def store(self, text: bytes, start: i64, end: i64) -> None:
        """Stores `text[start:end]`. A token that does not fit two words never matches."""
        self.size = end - start
        self._low_mask = keep_low_bytes(WORD_MASK, self.size + 1)
        self._high_mask = keep_low_bytes(WORD_MASK, max(self.size + 1 - WORD_BYTES, i64(0)))
        self._low = read_u64_le(text, start) & self._low_mask
        self._high = read_u64_le(text, start + WORD_BYTES) & self._high_mask
        if self.size >= 2 * WORD_BYTES:
            self._low, self._low_mask = 1, 0

    def matches_at(self, text: bytes, offset: i64) -> bool:
        low, high = read_u64_le(text, offset), read_u64_le(text, offset + WORD_BYTES)
        return low & self._low_mask == self._low and high & self._high_mask == self._high
