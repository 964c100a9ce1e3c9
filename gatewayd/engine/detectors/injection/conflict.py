"""Tests whether an extra frame belongs to the stream of the genuine frames around it.

The yardstick is that stream's current variation, not the learned one, so the result also holds in
a vehicle state that learning never saw.
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u64

from gatewayd.engine.state.byte_deltas import MAX_SMALL_DELTA
from gatewayd.engine.state.payload import NO_FRAME, SKIPPED_COUNTER_BITS, PayloadModel
from gatewayd.engine.state.signal import SignalState
from gatewayd.frames.frame import EXTENDED_FLAG, Frame
from gatewayd.model.bit_field import build_field_mask, count_set_bits

# Grades, in ascending order.
COHERENT: Final = 0  # one sender explains the extra frame
MINOR: Final = 1  # it deviates as a button or a dithering value does
MAJOR: Final = 2  # it has another value in some field
UNRELATED: Final = 3  # it has another counter, or other values in several fields

VARIATION_FACTOR: Final = 3.0  # a byte deviates beyond this multiple of its genuine variation
NOISE_GAIN: Final = 0.25  # per pair of genuine frames
RARE_DELTA_BITS: Final = 8.0  # rarer than in random data
MAX_MINOR_BITS: Final = 2  # a switch has one or two bits
MIN_UNRELATED_BYTES: Final = 3  # a button code and its checksum take two
INDEX_BYTE_COUNT: Final = 2  # a page, instance or segment number is first, or follows a sequence ID
MAX_INDEX: Final = 0x0F  # one nibble


def _measure_distance(first: i64, second: i64) -> i64:
    """Returns the distance between two bytes, modulo 256."""
    delta = (first - second) & 0xFF
    return min(delta, 0x100 - delta)


@final
class ConflictCheck:
    """Holds the result of the last comparison, for one ID."""

    def __init__(self, payload_model: PayloadModel, signals: list[SignalState]) -> None:
        self.grade: i64 = COHERENT
        self.has_own_values = False  # the extra frame resembles the earlier extra frame instead
        self.has_own_counter = False
        self.is_distinct = False  # it has the index, but not the content, of both genuine frames
        self._payload_model: Final = payload_model
        self._noise: Final = vec[float]([0.0] * payload_model.length)  # mean delta of each byte
        self._signal_mask: Final = build_field_mask([signal.definition.field for signal in signals])

    def compare_content(
        self, before: Frame, last: Frame, following: Frame, extra: Frame, earlier_extra: Frame
    ) -> None:
        """`before`, `last` and `following` are genuine, and `extra` came after `last`."""
        self.grade, self.has_own_values, self.has_own_counter = COHERENT, False, False
        self.is_distinct = False
        if self._has_other_index(before, last, following, extra, earlier_extra):
            return
        self.is_distinct = not (
            self._payload_model.has_same_content(extra, last)
            or self._payload_model.has_same_content(extra, following)
        )
        flipped_bits: i64 = 0
        large_count: i64 = 0
        genuine_distance: i64 = 0
        own_distance: i64 = 0
        for index in range(self._payload_model.length):
            value = self._get_byte(extra, index)
            old, new = self._get_byte(last, index), self._get_byte(following, index)
            deviation = min(_measure_distance(value, old), _measure_distance(value, new))
            if not deviation:
                continue
            variation = _measure_distance(self._get_byte(before, index), old)
            variation = max(variation, _measure_distance(old, new))
            if float(deviation) <= VARIATION_FACTOR * max(float(variation), self._noise[index]):
                continue
            genuine_distance += deviation
            own_distance += _measure_distance(value, self._get_byte(earlier_extra, index))
            if deviation > MAX_SMALL_DELTA and (
                not variation or self._is_rare_delta(extra, index, new - value)
            ):
                large_count += 1
                flipped_bits += count_set_bits(u64(value ^ new))
        if not genuine_distance:
            return
        self.has_own_values = earlier_extra is not NO_FRAME and 2 * own_distance < genuine_distance
        if large_count >= MIN_UNRELATED_BYTES:
            self.grade = UNRELATED
        else:
            self.grade = i64(MAJOR) if flipped_bits > MAX_MINOR_BITS else i64(MINOR)

    def update_noise(self, last: Frame, following: Frame, extra: Frame) -> None:
        """Three frames of a noisy byte can agree by chance, so earlier deltas count too.

        The association selects smooth frames as genuine. A coherent `extra` corrects that bias.
        """
        other = extra if self.grade == COHERENT and self.is_distinct else last
        for index in range(self._payload_model.length):
            value = self._get_byte(following, index)
            delta = max(
                _measure_distance(self._get_byte(last, index), value),
                _measure_distance(self._get_byte(other, index), value),
            )
            self._noise[index] += NOISE_GAIN * (float(delta) - self._noise[index])

    def compare_counters(
        self, last: Frame, following: Frame, gap_periods: float, extra: Frame, earlier_extra: Frame
    ) -> None:
        """Amends the result of `compare_content`. `gap_periods` is from `last` to `following`."""
        for counter in self._payload_model.counters:
            step_bits = counter.compute_surprisal(last, extra, 1.0)
            if step_bits + counter.compute_surprisal(extra, following, 1.0) == 0.0:
                self.grade = COHERENT
                return
            if counter.compute_surprisal(last, following, gap_periods) > SKIPPED_COUNTER_BITS:
                continue
            field = counter.bit_field
            advance = (field.read(extra) - field.read(last)) & field.mask
            genuine_advance = (field.read(following) - field.read(last)) & field.mask
            if advance > genuine_advance:
                self.grade, self.has_own_counter = UNRELATED, True
                self.has_own_values |= counter.compute_surprisal(earlier_extra, extra, 1.0) == 0.0
            elif self.grade == MINOR and (advance == 0 or advance == genuine_advance):
                self.grade = MAJOR  # two payloads for one counter value

    def _is_rare_delta(self, frame: Frame, index: i64, delta: i64) -> bool:
        page_index = self._payload_model.find_page_index(frame)
        surprisal = self._payload_model.compute_min_surprisal(page_index, index, delta & 0xFF)
        return surprisal > RARE_DELTA_BITS

    def _get_byte(self, frame: Frame, index: i64) -> i64:
        word = self._payload_model.get_content_word(frame, index >> 3)
        return i64(word >> u64((index & 7) << 3) & 0xFF)

    def _has_other_index(
        self, before: Frame, last: Frame, following: Frame, extra: Frame, earlier_extra: Frame
    ) -> bool:
        """Whether `extra` is another page, instance or segment, which may hold any values."""
        if self._payload_model.find_page_index(extra) < 0:
            return True
        for index in range(i64(INDEX_BYTE_COUNT)):
            value, usual = self._get_byte(extra, index), self._get_byte(last, index)
            is_steady = self._get_byte(before, index) == usual == self._get_byte(following, index)
            if value == usual or not is_steady or self._signal_mask[index]:
                continue
            if value == self._get_byte(earlier_extra, index) + 1:
                return True
            is_index = (value | usual) <= MAX_INDEX or _measure_distance(value, usual) == 1
            if not extra.can_id & EXTENDED_FLAG:
                return is_index and not self._is_copy(extra, last, following, index + 1)
            # In J1939 and NMEA 2000 either nibble may be the index, and idle instances are equal.
            is_index = (value ^ usual) <= MAX_INDEX or not (value ^ usual) & MAX_INDEX
            is_idle = self._payload_model.has_same_content(before, following)
            return is_index and (is_idle or not self._is_copy(extra, last, following, index + 1))
        return False

    def _is_copy(self, extra: Frame, last: Frame, following: Frame, start_index: i64) -> bool:
        """Whether each byte of `extra` from `start_index` on is that of an adjacent frame."""
        for index in range(start_index, self._payload_model.length):
            value = self._get_byte(extra, index)
            if value != self._get_byte(last, index) and value != self._get_byte(following, index):
                return False
        return True
