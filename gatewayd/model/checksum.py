"""Verifies and recomputes payload checksums.

Every scheme is linear: each byte contributes a term that depends only on its value and index, and
the sum or XOR of the terms and the checksum is constant. An unknown data ID, initial value or final
XOR folds into that constant, so one table per scheme serves every manufacturer. The J1939 schemes
then compress an 8-bit sum.
"""

from functools import cache
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64, mypyc_attr

from gatewayd.frames.frame import Frame, make_frame
from gatewayd.model.bit_field import BitField, build_field_mask, count_bytes_in_word, count_words
from gatewayd.model.schema import Checksum, Field, Message

# Scheme name to (polynomial, number of data ID bytes processed after the payload).
CRC_SCHEMES: Final = {
    "crc8-1d": (0x1D, 0),  # SAE J1850; AUTOSAR's profiles 1 and 11
    "crc8-2f": (0x2F, 0),
    "crc8-2f-id": (0x2F, 1),  # profile 2
    "crc8-07": (0x07, 0),
    "crc16-1021": (0x1021, 0),
    "crc16-1021-id": (0x1021, 2),  # profile 5
}
SUM_SCHEMES: Final = ("sum", "negated-sum", "nibble-sum", "negated-nibble-sum")
SCHEME_WIDTH_BITS: Final = {
    scheme: 4 if "nibble" in scheme else 16 if "crc16" in scheme else 8
    for scheme in (*SUM_SCHEMES, "xor", "nibble-xor", *CRC_SCHEMES)
} | {"j1939-tsc1": 3, "j1939-4bit": 4}
J1939_SCHEMES: Final = ("j1939-tsc1", "j1939-4bit")
# Any other sum or CRC, given by `Checksum.weights`.
LINEAR_SUM: Final = "linear-sum"
LINEAR_XOR: Final = "linear-xor"


def is_sum_scheme(scheme: str) -> bool:
    return scheme in SUM_SCHEMES or scheme in J1939_SCHEMES or scheme == LINEAR_SUM


def compress_j1939_sum(total: i64, width: i64) -> i64:
    """Return the `width`-bit checksum for a byte sum: 3 bits in TSC1, and 4 elsewhere."""
    total &= 0xFF
    return (total + (total >> width) + (total >> 2 * width)) & ((1 << width) - 1)


def _update_crc(crc: i64, byte: i64, polynomial: i64, width: i64) -> i64:
    crc ^= byte << (width - 8)
    for _bit in range(8):
        crc = (crc << 1 ^ (polynomial if crc >> (width - 1) else 0)) & ((1 << width) - 1)
    return crc


def _compute_last_byte_term(scheme: str, byte: i64) -> i64:
    if scheme in CRC_SCHEMES:
        polynomial, id_byte_count = CRC_SCHEMES[scheme]
        crc = _update_crc(0, byte, polynomial, SCHEME_WIDTH_BITS[scheme])
        for _ in range(id_byte_count):
            crc = _update_crc(crc, 0, polynomial, SCHEME_WIDTH_BITS[scheme])
        return crc
    if scheme == "nibble-xor":
        return byte >> 4 ^ byte & 15
    term = (byte >> 4) + (byte & 15) if "nibble" in scheme else byte
    return -term if scheme.startswith("negated") else term


@cache
def build_term_table(
    scheme: str, field: Field, length: int, weights: tuple[int, ...] = ()
) -> list[int]:
    """Return the term of each byte value, 256 entries per byte. The checksum's bits add 0."""
    if weights:
        return _expand_weights(weights, scheme == LINEAR_SUM)
    checksum_mask = build_field_mask([field], length)
    row = [int(_compute_last_byte_term(scheme, byte)) for byte in range(256)]
    table: list[int] = []
    for byte_index in reversed(range(length)):
        table = [row[byte & ~checksum_mask[byte_index]] for byte in range(256)] + table
        if scheme in CRC_SCHEMES and checksum_mask[byte_index] != 0xFF:
            # A byte's term is its own CRC, propagated through the following bytes.
            row = [
                int(_update_crc(term, 0, CRC_SCHEMES[scheme][0], SCHEME_WIDTH_BITS[scheme]))
                for term in row
            ]
    return table


def _expand_weights(weights: tuple[int, ...], is_sum: bool) -> list[int]:
    table: list[int] = []
    for start in range(0, len(weights), 8):
        row = [0]
        for weight in weights[start : start + 8]:
            row += [term + weight if is_sum else term ^ weight for term in row]
        table += row
    return table


@cache
def _get_shared_term_table(
    scheme: str, field: Field, length: int, weights: tuple[int, ...]
) -> _TermTable:
    return _TermTable(build_term_table(scheme, field, length, weights))


@final
class _TermTable:
    """Shared between IDs with the same scheme, so that it stays in the CPU cache."""

    def __init__(self, values: list[int]) -> None:
        self.values = vec[i32]([value & 0xFFFF for value in values])


@final
@mypyc_attr(acyclic=True)
class ChecksumVerifier:
    def __init__(self, checksum: Checksum, length: int, typical_payload: bytes) -> None:
        self.bit_field: Final = BitField(checksum.field)
        self._length: i64 = length
        self._terms: Final = _get_shared_term_table(
            checksum.scheme, checksum.field, length, checksum.weights
        ).values
        self._is_sum = is_sum_scheme(checksum.scheme)
        self._j1939_width: i64 = checksum.field.width * (checksum.scheme in J1939_SCHEMES)
        self._constant: i64 = checksum.constants[0]
        self._constants: Final = vec[i64](checksum.constants)
        self._key: Final = BitField(checksum.key) if checksum.key else None
        unidentified_bits = checksum.unidentified_bits or bytes(
            [0xFF * (index in checksum.constant_bytes) for index in range(length)]
        )
        self._unidentified_bits: Final = make_frame(0, 0, unidentified_bits)
        self._typical_frame: Final = make_frame(0, 0, typical_payload)

    def compute_checksum(self, frame: Frame) -> i64:
        key = self._key
        sum_total = xor_total = self._constant if key is None else self._constants[key.read(frame)]
        row: i64 = 0
        for index in range(count_words(self._length)):
            word = frame.get_word(index)
            for _byte_index in range(count_bytes_in_word(index, self._length)):
                term = i64(self._terms[row | i64(word & 0xFF)])
                sum_total += term
                xor_total ^= term
                row += 256
                word >>= 8
        if self._j1939_width:
            return compress_j1939_sum(sum_total, self._j1939_width)
        return (sum_total if self._is_sum else xor_total) & self.bit_field.mask

    def is_valid(self, frame: Frame) -> bool:
        if frame.length != self._length:
            return True
        return self.compute_checksum(frame) == self.bit_field.read(frame)

    def is_identified(self, frame: Frame, ignored_bits: Frame | None = None) -> bool:
        """Return whether every unidentified bit has its value from the training data.

        Otherwise the true checksum is unknown: it may omit that bit, or give it any weight.
        """
        for index in range(count_words(self._length)):
            changed_bits = frame.get_word(index) ^ self._typical_frame.get_word(index)
            if ignored_bits is not None:
                changed_bits ^= changed_bits & ignored_bits.get_word(index)
            if changed_bits & self._unidentified_bits.get_word(index):
                return False
        return True

    def update_checksum(self, frame: Frame) -> Frame:
        return self.bit_field.write(frame, self.compute_checksum(frame))


def create_verifier(message: Message) -> ChecksumVerifier | None:
    if message.checksum is None:
        return None
    return ChecksumVerifier(message.checksum, message.lengths[0], message.pages[0].typical_payload)


def update_checksum(message: Message, data: bytes) -> bytes:
    """Return `data` with a valid checksum, or unchanged if `message` has none."""
    verifier = create_verifier(message)
    return data if verifier is None else verifier.update_checksum(make_frame(0, 0, data)).data
