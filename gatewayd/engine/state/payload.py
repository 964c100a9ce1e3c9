"""The surprisal of a payload, in bits, given the preceding payloads of its ID."""

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr, u8, u64

from gatewayd.engine.state.byte_deltas import classify_deltas, mark_bytes_above, subtract_bytes
from gatewayd.engine.state.checkpoints import Checkpoints
from gatewayd.frames.frame import WORD_BYTES, Frame, make_frame
from gatewayd.model.bit_field import BitField, build_field_mask, count_bytes_in_word, count_words
from gatewayd.model.checksum import create_verifier
from gatewayd.model.schema import (
    CONTEXT_COUNT,
    STEPS_PER_BIT,
    TABLE_BYTES,
    Checksum,
    Counter,
    Field,
    Message,
    Page,
)

UNKNOWN_PAGE_BITS: Final = 12.0  # learning may have missed a rare multiplexer value
WRONG_LENGTH_BITS: Final = 24.0  # an ECU almost never changes a message's length
SKIPPED_COUNTER_BITS: Final = 2.0  # frames were lost, and the counter agrees with the gap
MAX_WRONG_COUNTER_BITS: Final = 10.0  # any ECU may reset or skip its counter
BAD_CHECKSUM_BITS: Final = 14.0  # healthy ECUs send one in many thousands of frames

_BITS_PER_STEP: Final = 1.0 / STEPS_PER_BIT
# Native copies: a constant of an interpreted module would be unboxed at each use.
_TABLE_BYTES: Final[i64] = TABLE_BYTES
_CONTEXT_COUNT: Final[i64] = CONTEXT_COUNT

NO_FRAME: Final = make_frame(0, 0, b"")  # sentinel, compared by identity


def list_framing_fields(
    counters: list[Counter], checksum: Checksum | None, selector: Field | None
) -> list[Field]:
    """Returns the fields that carry no vehicle data: counters, checksum and multiplexer."""
    fields = [counter.field for counter in counters]
    return fields + ([checksum.field] if checksum else []) + ([selector] if selector else [])


@final
@mypyc_attr(acyclic=True)
class RollingCounter:
    def __init__(self, counter: Counter, typical_payload: bytes) -> None:
        field = counter.field
        self.bit_field: Final = BitField(field)
        # With the higher bits of its byte, which a longer cycle would use.
        self._extended_field: Final = BitField(
            Field(field.start, field.shift, max(8 - field.shift % 8, field.width), field.big_endian)
        )
        typical_value = self._extended_field.read(make_frame(0, 0, typical_payload))
        self._extended_low: i64 = (typical_value & ~self.bit_field.mask) + counter.low
        self._step: i64 = counter.step
        self._low: i64 = counter.low
        self._modulus: i64 = counter.modulus
        self._wrong_value_bits = min(
            math.log2(counter.modulus / counter.error_rate), MAX_WRONG_COUNTER_BITS
        )

    def get_next_value(self, value: i64) -> i64:
        value += self._step
        return value - self._modulus if value >= self._low + self._modulus else value

    def is_beyond_cycle(self, last: Frame, frame: Frame) -> bool:
        """Whether the counter continued past the last value of its cycle, instead of wrapping."""
        old, new = self._extended_field.read(last), self._extended_field.read(frame)
        return new == old + self._step and old < self._extended_low + self._modulus <= new

    def compute_surprisal(self, last: Frame, frame: Frame, gap_periods: float) -> float:
        value = self.bit_field.read(frame)
        expected = self.get_next_value(self.bit_field.read(last))
        if value == expected:
            return 0.0
        lost_frames = i64(gap_periods - 0.5)
        after_loss = (expected - self._low + lost_frames * self._step) % self._modulus + self._low
        return SKIPPED_COUNTER_BITS if value == after_loss else self._wrong_value_bits


@final
@mypyc_attr(acyclic=True)
class PageState:
    """The latest frames of one payload layout. Each is NO_FRAME until it is recorded."""

    def __init__(self, page: Page, tables: vec[u8]) -> None:
        self.table_offset: i64 = page.table_offset
        # Precomputed, because most payloads equal their predecessor.
        end = page.table_offset + len(page.typical_payload) * TABLE_BYTES
        offsets = range(page.table_offset, end, TABLE_BYTES)
        self.unchanged_surprisal = _BITS_PER_STEP * sum([int(tables[i]) for i in offsets])
        self.checkpoints: Final = Checkpoints(NO_FRAME)
        self._last_frame = NO_FRAME
        self._last_time: i64 = 0
        self._trusted_frame = NO_FRAME
        self._settled_frame = NO_FRAME
        self._extra_frame = NO_FRAME

    @property
    def last_frame(self) -> Frame:
        """The last frame in the genuine sender's slot. It may be forged."""
        return self._last_frame

    @property
    def last_time(self) -> i64:
        return self._last_time

    @property
    def trusted_frame(self) -> Frame:
        """The last frame with no evidence against it. A repair starts from it."""
        return self._trusted_frame

    @property
    def settled_frame(self) -> Frame:
        """The last frame that was still assigned to the genuine sender one frame later.

        Kept only for a multiplexed ID, whose tracks do not reach back to the same page.
        """
        return self._settled_frame

    def record_frame(self, frame: Frame, now: i64) -> None:
        self._last_frame = frame
        self._last_time = now
        if now >= self.checkpoints.next_time:
            self.checkpoints.append(frame, now)

    def record_trusted_frame(self, frame: Frame) -> None:
        self._trusted_frame = frame

    def record_settled_frame(self, frame: Frame) -> None:
        self._settled_frame = frame

    def record_extra_frame(self, frame: Frame) -> None:
        """Keeps an intruder's frame until the next genuine frame of this page."""
        self._extra_frame = frame

    def take_extra_frame(self) -> Frame:
        frame, self._extra_frame = self._extra_frame, NO_FRAME
        return frame


@final
@mypyc_attr(acyclic=True)
class PayloadModel:
    """The payload model of one ID. `tables` holds the surprisal tables of the whole vehicle."""

    def __init__(self, message: Message, tables: vec[u8]) -> None:
        self.length: i64 = message.max_length
        self.checksum_verifier: Final = create_verifier(message)
        self.counters: Final = vec[RollingCounter](
            [
                RollingCounter(counter, message.pages[0].typical_payload)
                for counter in message.counters
            ]
        )
        self.pages: Final = vec[PageState]([PageState(page, tables) for page in message.pages])
        self.is_multiplexed = message.selector is not None
        self._tables: Final = tables
        self._lengths = message.lengths
        self._typical_length: i64 = message.lengths[0]
        self._selector: Final = BitField(message.selector) if message.selector else None
        self._page_indices: Final = vec[i64](
            [-1] * (1 << message.selector.width if message.selector else 0)
        )
        if message.selector:
            for index, page in enumerate(message.pages):
                self._page_indices[page.selector] = index
        framing_mask = build_field_mask(
            list_framing_fields(message.counters, message.checksum, message.selector)
        )
        self._content_mask: Final = make_frame(0, 0, bytes([0xFF ^ byte for byte in framing_mask]))
        self._head_mask = self._content_mask.head

    def find_page_index(self, frame: Frame) -> i64:
        """Returns the index into `pages`, or -1 for an unknown multiplexer value."""
        selector = self._selector
        return i64(0) if selector is None else self._page_indices[selector.read(frame)]

    def get_page(self, frame: Frame) -> PageState:
        """Returns the first page for an unknown multiplexer value."""
        return self.pages[max(self.find_page_index(frame), i64(0))]

    def starts_unlearned_pages(self, last: Frame, frame: Frame) -> bool:
        """A page index looks like a counter if the pages in the training data were similar."""
        return any(counter.is_beyond_cycle(last, frame) for counter in self.counters)

    def has_known_length(self, frame: Frame) -> bool:
        return frame.length == self._typical_length or frame.length in self._lengths

    def is_framing_byte(self, index: i64) -> bool:
        return self._content_mask.get_byte(index) != 0xFF

    def get_content_word(self, frame: Frame, index: i64) -> u64:
        """Returns eight payload bytes with the framing fields cleared."""
        mask = self._content_mask.get_word(index) if index else self._head_mask
        return frame.get_word(index) & mask

    def has_same_content(self, first: Frame, second: Frame) -> bool:
        for index in range(count_words(self.length)):
            if self.get_content_word(first, index) != self.get_content_word(second, index):
                return False
        return first.length == second.length

    def get_comparable_frame(self, last: Frame, page_index: i64) -> Frame:
        """Returns `last` if it is of page `page_index`, else that page's settled frame."""
        if self.find_page_index(last) == page_index:
            return last
        return self.pages[page_index].settled_frame

    def compute_checksum_surprisal(self, frame: Frame) -> float:
        verifier = self.checksum_verifier
        return 0.0 if verifier is None or verifier.is_valid(frame) else BAD_CHECKSUM_BITS

    def compute_counter_surprisal(self, last: Frame, frame: Frame, gap_periods: float) -> float:
        bits = 0.0
        for counter in self.counters:
            bits += counter.compute_surprisal(last, frame, gap_periods)
        return bits

    def compute_content_surprisal(self, previous: Frame, last: Frame, frame: Frame) -> float:
        """Sums, over the bytes, the surprisal of each delta in its context.

        A context is the class of that byte's previous delta, and whether the byte before changed.
        """
        bits = 0.0 if self.has_known_length(frame) else WRONG_LENGTH_BITS
        page_index = self.find_page_index(frame)
        if page_index < 0:
            return bits + UNKNOWN_PAGE_BITS
        if self._selector is not None:
            previous = last = self.get_comparable_frame(last, page_index)
        page = self.pages[page_index]
        offset = page.table_offset
        steps: i64 = 0
        carry: u64 = 0  # whether the last byte of the preceding word changed
        for index in range(count_words(self.length)):
            older, old = self.get_content_word(previous, index), self.get_content_word(last, index)
            new = self.get_content_word(frame, index)
            if new == old and old == older and self.length <= WORD_BYTES:
                return bits + page.unchanged_surprisal
            deltas = subtract_bytes(old, new)
            changed = mark_bytes_above(deltas, 0)
            contexts = classify_deltas(subtract_bytes(older, old)) | (changed << 8 | carry) << 2
            carry = changed >> 56
            for _byte_index in range(count_bytes_in_word(index, self.length)):
                steps += i64(self._tables[offset + i64((contexts & 0xFF) << 8 | deltas & 0xFF)])
                contexts, deltas, offset = contexts >> 8, deltas >> 8, offset + _TABLE_BYTES
        return bits + float(steps) * _BITS_PER_STEP

    def compute_min_surprisal(self, page_index: i64, byte_index: i64, delta: i64) -> float:
        """Returns the surprisal of `delta` at `byte_index` in its most favourable context."""
        offset = self.pages[page_index].table_offset + byte_index * _TABLE_BYTES + delta
        min_steps: i64 = 0xFF
        for context in range(_CONTEXT_COUNT):
            min_steps = min(min_steps, i64(self._tables[offset + (context << 8)]))
        return float(min_steps) * _BITS_PER_STEP
