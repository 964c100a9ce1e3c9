"""Finds the framing fields of a payload: alive counters and multiplexer selectors."""

import math

import numpy as np

from gatewayd.learning.estimators.timing import Timing
from gatewayd.learning.traffic import Bytes, Ints, Series, read_field, sample_randomly
from gatewayd.model.bit_field import build_field_mask, create_field
from gatewayd.model.schema import Counter, Field

SAMPLE_FRAMES = 2000  # bounds the search time per ID
MIN_FRAME_PAIRS = 24  # fewer can match by chance
MIN_COUNTER_MATCH_RATIO = 0.9  # of consecutive frame pairs; allows for resets
MIN_SELECTOR_CHANGE_RATIO = 0.3  # of frames; a field that changes less often is a state
MAX_PAGES = 32  # a field with more values is data
SELECTOR_BYTES = 2  # a selector is in the first bytes, unless it is also a counter
MAX_PAGED_CHANGE_RATIO = 0.5  # grouping by page must halve the number of byte changes


def build_mask_array(fields: list[Field], length: int) -> Bytes:
    return np.frombuffer(build_field_mask(fields, length), np.uint8)


def find_counters(series: Series, timing: Timing) -> list[Counter]:
    consecutive = series.contiguous
    if timing.periodic:
        consecutive = consecutive & (
            np.abs(np.diff(series.times) / timing.period - 1) < 0.5 + timing.off_schedule_rate
        )
    rows = sample_randomly(np.flatnonzero(consecutive), SAMPLE_FRAMES)
    if len(rows) < MIN_FRAME_PAIRS:
        return []
    counters: list[Counter] = []
    for byte in range(series.payloads.shape[1]):
        previous, current = (
            series.payloads[rows + offset, byte].astype(np.int64) for offset in (0, 1)
        )
        used_mask = 0
        if (previous != current).mean() < MIN_COUNTER_MATCH_RATIO:
            continue
        observed = np.flatnonzero(np.bincount(series.payloads[:, byte]) > len(series) / 2000)
        for width in range(8, 0, -1):
            for bit in range(9 - width):
                mask = (1 << width) - 1
                if not used_mask & mask << bit:
                    values = (column >> bit & mask for column in (previous, current, observed))
                    if counter := _fit_counter(create_field(byte, bit, width), *values):
                        counters.append(counter)
                        used_mask |= mask << bit
    return counters


def _fit_counter(field: Field, previous: Ints, current: Ints, observed: Ints) -> Counter | None:
    """The lowest and highest bits of `field` must both vary, or the counter is narrower."""
    varying = int(np.bitwise_or.reduce(observed ^ observed[0]))
    if not varying & 1 or not varying >> field.width - 1:
        return None
    low, high = int(observed.min()), int(observed.max())
    for first, modulus in ((0, 1 << field.width), (low, high - low + 1)):
        steps = np.bincount((current - previous) % modulus)
        step, match_ratio = int(steps.argmax()), steps.max() / len(previous)
        if math.gcd(step, modulus) > 1:
            continue
        if match_ratio >= MIN_COUNTER_MATCH_RATIO and _wraps_around(
            previous, current, step, first, modulus
        ):
            return Counter(
                field, step, first, modulus, round(1 - float(match_ratio) + 1 / len(previous), 4)
            )
    return None


def _wraps_around(previous: Ints, current: Ints, step: int, low: int, modulus: int) -> bool:
    """Return whether every value, including the last, mostly has the expected successor."""
    match_counts = np.bincount(previous, (current - previous) % modulus == step)
    return (
        bool((match_counts >= np.bincount(previous) / 2).all())
        and len(np.unique(previous)) > modulus / 4
    )


def find_selector(series: Series, framing: list[Field]) -> Field | None:
    """Return a field such that the payload changes far less within each of its values."""
    payloads, length = series.payloads[:SAMPLE_FRAMES], series.payloads.shape[1]
    if len(payloads) < MIN_FRAME_PAIRS or length < 2:
        return None
    shapes = [(0, 1), (0, 2), (0, 3), (0, 4), (4, 4), (5, 3), (6, 2), (0, 8)]
    candidates = [create_field(byte, *shape) for byte in range(SELECTOR_BYTES) for shape in shapes]
    best, best_ratio = None, MAX_PAGED_CHANGE_RATIO
    for field in candidates + [field for field in framing if field.width <= 8]:
        values = read_field(payloads, field)
        page_count = len(np.unique(values))
        if (
            not 2 <= page_count <= min(MAX_PAGES, len(values) / 4)
            or np.diff(values).astype(bool).mean() < MIN_SELECTOR_CHANGE_RATIO
        ):
            continue
        content = payloads & ~build_mask_array([*framing, field], length)
        by_page = content[np.argsort(values, kind="stable")]
        changes, paged_changes = (
            np.count_nonzero(np.diff(rows, axis=0)) for rows in (content, by_page)
        )
        if changes > len(content) and paged_changes / changes < best_ratio:
            # A later candidate must be 20 % better.
            best, best_ratio = field, 0.8 * paged_changes / changes
    return best
