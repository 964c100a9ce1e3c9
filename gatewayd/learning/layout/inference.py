"""Infers the payload layout of one ID."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from gatewayd.engine.state.payload import list_framing_fields
from gatewayd.learning.estimators.signals import generate_signal_name, learn_signal, widen_field
from gatewayd.learning.estimators.timing import Timing
from gatewayd.learning.layout.checksums import find_checksum, sample_changes
from gatewayd.learning.layout.fields import find_fields
from gatewayd.learning.layout.framing import build_mask_array, find_counters, find_selector
from gatewayd.learning.layout.linear_checksums import find_parity_bits
from gatewayd.learning.traffic import Series
from gatewayd.model.schema import Checksum, Counter, Field, SignalDefinition

MIN_PAGE_FRAMES = 2  # a page needs at least one delta
MIN_CHECK_CHANGES = 12  # fewer payload changes show no pattern
# A nibble with this many values that changes with this fraction of payload changes may be a check
# value. A 3-bit checksum changes with 7 of 8.
MIN_CHECK_CHANGE_RATIO = 0.75
MIN_CHECK_VALUES = 8
MAX_SOLE_CHANGE_RATIO = 0.02  # of payload changes; allows for a few invalid checksums


@dataclass(frozen=True)
class SignalLayout:
    """A signal's position. Its physical value is `raw * scale + offset`."""

    name: str
    page_index: int
    field: Field
    span: Field
    scale: float = 1.0
    offset: float = 0.0
    unit: str = ""
    signed: bool = False
    limits: tuple[float | None, float | None] = (None, None)
    declared: bool = False  # by a DBC


@dataclass
class Layout:
    counters: list[Counter]
    checksum: Checksum | None
    checksum_confirmed: bool
    selector: Field | None = None
    # Selector values, in order of first appearance.
    pages: list[int] = field(default_factory=lambda: [0])
    signals: list[SignalLayout] = field(default_factory=list)
    name: str = ""
    opaque: bool = False
    definitions: list[SignalDefinition] = field(default_factory=list)

    @property
    def framing_fields(self) -> list[Field]:
        return list_framing_fields(self.counters, self.checksum, self.selector)

    def select_page(self, series: Series, page_index: int) -> Series:
        if self.selector is None:
            return series
        return series[series.read(self.selector) == self.pages[page_index]]


def infer_layout(series: Series, timing: Timing, selector: Field | None = None) -> Layout:
    length = series.payloads.shape[1]
    counters = find_counters(series, timing)
    checksum, confirmed = find_checksum(series, counters)
    if checksum:
        checksum_mask = build_mask_array([checksum.field], length)
        counters = [
            counter
            for counter in counters
            if not (build_mask_array([counter.field], length) & checksum_mask).any()
        ]
    layout = Layout(counters, checksum, confirmed)
    layout.selector = selector or find_selector(series, layout.framing_fields)
    if layout.selector:
        values, first_indices, counts = np.unique(series.read(layout.selector), True, False, True)
        order = np.argsort(first_indices)
        layout.pages = values[order][counts[order] >= MIN_PAGE_FRAMES].tolist() or [0]
    reserved = build_mask_array(layout.framing_fields, length)
    for page_index in range(len(layout.pages)):
        page = layout.select_page(series, page_index)
        used_mask = reserved | np.bitwise_or.reduce(page.payloads ^ page.payloads[:1])
        for candidate in find_fields(page, reserved):
            name = generate_signal_name(candidate) + (
                f"_page{layout.pages[page_index]}" if layout.selector else ""
            )
            if learn_signal(page, candidate, candidate, name):
                layout.signals.append(
                    SignalLayout(name, page_index, candidate, widen_field(candidate, used_mask))
                )
        layout.opaque |= _has_unknown_check(page, layout, page_index)
    return layout


def _has_unknown_check(page: Series, layout: Layout, page_index: int) -> bool:
    """Return whether the page may have a MAC or a checksum that was not identified."""
    length, rows = page.payloads.shape[1], sample_changes(page.payloads)
    if len(rows) < MIN_CHECK_CHANGES:
        return False
    previous, current = page.payloads[rows], page.payloads[rows + 1]
    content_mask = ~build_mask_array([layout.checksum.field] if layout.checksum else [], length)
    if find_parity_bits(previous & content_mask, current & content_mask).any():
        return True
    signals = [signal.field for signal in layout.signals if signal.page_index == page_index]
    unexplained_mask = ~build_mask_array(layout.framing_fields + signals, length)
    flips = previous ^ current
    is_sole_change = np.count_nonzero(flips, axis=1) == 1
    for byte_index, nibble_mask in product(range(length), (0x0F, 0xF0)):
        mask = unexplained_mask[byte_index] & nibble_mask
        is_changed = flips[:, byte_index] & mask > 0
        # A check value does not change by itself, as sensor noise does.
        changes_alone = is_sole_change & (flips[:, byte_index] & ~mask == 0)
        if (
            is_changed.mean() > MIN_CHECK_CHANGE_RATIO
            and changes_alone.mean() < MAX_SOLE_CHANGE_RATIO
            and len(np.unique(current[:, byte_index] & mask)) >= MIN_CHECK_VALUES
            # Beside a checksum only a MAC is likely, and that fills upper nibbles too.
            and (nibble_mask == 0xF0 or layout.checksum is None)
        ):
            return True
    return False
