"""Distinguishes random bytes from vehicle payloads."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u64

from gatewayd.engine.state.byte_deltas import (
    LARGE_DELTA_CLASS,
    classify_deltas,
    is_large_delta,
    mark_bytes_above,
    subtract_bytes,
)
from gatewayd.engine.state.payload import PayloadModel
from gatewayd.frames.frame import Frame, make_frame
from gatewayd.frames.swar import BYTE_BROADCAST, keep_low_bytes, sum_bytes
from gatewayd.model.bit_field import count_bytes_in_word, count_set_bits, count_words

# Approximate log-odds, per byte, that two payloads are of one stream and not random.
EQUAL_BYTE_BITS: Final = 4
NEAR_BYTE_BITS: Final = 2
FAR_BYTE_BITS: Final = -1

RANDOM_DELTA_BITS: Final = 9.0  # such a delta is rarer in the vehicle than in random data (8 bits)
MAX_TRIVIAL_BYTE: Final = 0x03  # flags and small enumerations
BYTES_PER_TRIVIAL_BYTE: Final = 6  # a real payload has at least one trivial byte in this many
BYTES_PER_SMOOTH_BYTE: Final = 8  # and at least one that changes smoothly in this many
MAX_SLOPE_CHANGE_COUNTS: Final = 2  # a ramp's deltas differ only by rounding


def is_random_looking(frame: Frame) -> bool:
    """Real payloads consist mostly of small numbers, padding and unused bytes."""
    trivial_count: i64 = 0
    for index in range(frame.length):
        byte = frame.get_byte(index)
        is_trivial = byte <= MAX_TRIVIAL_BYTE or byte == 0xFF
        trivial_count += is_trivial or (index > 0 and byte == frame.get_byte(index - 1))
    return frame.length > 1 and trivial_count * BYTES_PER_TRIVIAL_BYTE < frame.length


def is_blank(frame: Frame) -> bool:
    """Whether the payload is all zeros or all ones."""
    set_bits: i64 = 0
    for index in range(count_words(frame.length)):
        set_bits += count_set_bits(frame.get_word(index))
    return set_bits == 0 or set_bits == 8 * frame.length


def are_payloads_similar(first: Frame, second: Frame) -> bool:
    similarity: i64 = 0
    for index in range(count_words(first.length)):
        selected = keep_low_bytes(BYTE_BROADCAST, count_bytes_in_word(index, first.length))
        similarity += _compute_similarity(first.get_word(index), second.get_word(index), selected)
    return first.length == second.length and similarity >= 0


def _compute_similarity(first: u64, second: u64, selected: u64) -> i64:
    """Returns the log-odds in bits, over the bytes where `selected` has a 1."""
    classes = classify_deltas(subtract_bytes(second, first))
    changed = sum_bytes(mark_bytes_above(classes, 0) & selected)
    far = sum_bytes(mark_bytes_above(classes, LARGE_DELTA_CLASS - 1) & selected)
    equal = sum_bytes(selected) - changed
    return EQUAL_BYTE_BITS * equal + NEAR_BYTE_BITS * (changed - far) + FAR_BYTE_BITS * far


@final
class RandomPayloadCheck:
    """For one ID. Ignores counters and checksums, which an attacker may keep valid."""

    def __init__(self, payload_model: PayloadModel) -> None:
        self._payload_model = payload_model
        is_content = [not payload_model.is_framing_byte(i) for i in range(payload_model.length)]
        self._content_indices = vec[i64]([i for i, selected in enumerate(is_content) if selected])
        self._content_marks: Final = make_frame(0, 0, bytes(is_content))

    def are_similar(self, first: Frame, second: Frame) -> bool:
        similarity: i64 = 0
        for index in range(count_words(self._content_marks.length)):
            similarity += _compute_similarity(
                first.get_word(index), second.get_word(index), self._content_marks.get_word(index)
            )
        return similarity > 0

    def count_random_bytes(self, oldest: Frame, previous: Frame, last: Frame, frame: Frame) -> i64:
        """Returns how many bytes of `frame` changed as they almost never did in learning.

        Returns 0 if enough bytes change smoothly over the four frames, as some do in any real
        payload, even an unlearned one.
        """
        if self.are_similar(last, frame):
            return 0
        page_index = max(self._payload_model.find_page_index(frame), i64(0))
        random_count: i64 = 0
        smooth_count: i64 = 0
        for index in self._content_indices:
            first = (previous.get_byte(index) - oldest.get_byte(index)) & 0xFF
            second = (last.get_byte(index) - previous.get_byte(index)) & 0xFF
            third = (frame.get_byte(index) - last.get_byte(index)) & 0xFF
            smooth_count += _is_smooth(first, second) and _is_smooth(second, third)
            if is_large_delta(third):
                surprisal = self._payload_model.compute_min_surprisal(page_index, index, third)
                random_count += surprisal > RANDOM_DELTA_BITS
        if BYTES_PER_SMOOTH_BYTE * smooth_count >= len(self._content_indices):
            return 0
        return random_count


def _is_smooth(previous_delta: i64, delta: i64) -> bool:
    """Whether `delta` is small, or close to `previous_delta`."""
    shifted_change = (delta - previous_delta + MAX_SLOPE_CHANGE_COUNTS) & 0xFF
    return not is_large_delta(delta) or shifted_change <= 2 * MAX_SLOPE_CHANGE_COUNTS
