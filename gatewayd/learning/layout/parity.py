"""Linear algebra over GF(2) on payload bits, which finds checksums without knowing their scheme.

Every bit of a CRC, and the lowest bit of any sum, is the XOR of some other payload bits.
"""

import numpy as np

from gatewayd.learning.traffic import Bytes, Ints

MIN_SURPLUS_ROWS = 40  # beyond the rank; a chance relation then has a probability of 2**-40


def unpack_bits(payloads: Bytes) -> Bytes:
    """Return one column per bit, at index `8 * byte_index + bit_index`."""
    return np.unpackbits(payloads, axis=1, bitorder="little")


def list_set_bits(bits: int) -> list[int]:
    return [index for index in range(bits.bit_length()) if bits >> index & 1]


class ParityBasis:
    """The span of the columns of `bits` that vary. Sets of columns are integer bit masks."""

    def __init__(self, bits: Bytes) -> None:
        self.relations: list[int] = []  # sets of columns whose XOR is constant
        self._pivots: dict[int, tuple[int, int]] = {}  # by highest row: (vector, columns)
        for index, column in enumerate(bits.T):
            if packed := _pack_column(column):
                vector, columns = self._reduce_vector(packed)
                if vector:
                    self._pivots[vector.bit_length()] = vector, columns | 1 << index
                else:
                    self.relations.append(columns | 1 << index)
        self.is_overdetermined = len(bits) >= len(self._pivots) + MIN_SURPLUS_ROWS

    def solve_column(self, column: Ints) -> list[int] | None:
        """Return the indices of the columns whose XOR equals `column` up to a constant."""
        vector, columns = self._reduce_vector(_pack_column(column))
        return None if vector else list_set_bits(columns)

    def _reduce_vector(self, vector: int) -> tuple[int, int]:
        columns = 0
        while pivot := self._pivots.get(vector.bit_length()):
            vector, columns = vector ^ pivot[0], columns ^ pivot[1]
        return vector, columns


def _pack_column(column: Bytes | Ints) -> int:
    """Relative to the first row, which cancels any constant."""
    return int.from_bytes(np.packbits(column != column[0]).tobytes())


def solve_weights(
    bits: Bytes, basis: ParityBasis, values: Ints, width: int, is_sum: bool
) -> Ints | None:
    """Return a weight per column such that `values` is their sum or XOR plus a constant.

    A sum modulo `2**width` is solved from the lowest bit upwards (Hensel lifting).
    """
    weights = np.zeros(bits.shape[1], np.int64)
    for bit_index in range(width):
        residuals = values - bits @ weights if is_sum else values
        if is_sum:
            residuals = residuals - residuals[0]
        columns = basis.solve_column(residuals >> bit_index & 1)
        if columns is None:
            return None
        weights[columns] |= 1 << bit_index
    return weights
