"""Adopts names, layouts, ranges and multiplexing from a DBC where the traffic matches them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from cantools.database.can import Message, Signal

from gatewayd.frames.frame import REMOTE_FLAG, format_can_id
from gatewayd.learning.dbc.catalogue import MessageCatalogue
from gatewayd.learning.dbc.definitions import build_definitions, define_dbc_signal
from gatewayd.learning.dbc.loader import Dbc
from gatewayd.learning.estimators.signals import learn_signal
from gatewayd.learning.estimators.timing import Timing
from gatewayd.learning.layout.fields import MAX_FIELD_BITS
from gatewayd.learning.layout.framing import MAX_PAGES, build_mask_array
from gatewayd.learning.layout.inference import Layout, SignalLayout, infer_layout
from gatewayd.learning.traffic import Series, locate_lowest_bit
from gatewayd.model.bit_field import create_field
from gatewayd.model.schema import Field

MAX_OUT_OF_RANGE_RATIO = 0.05  # of frames; allows for initial and "not available" values
MAX_LISTED_IDS = 12  # keeps the note on one line


class DbcLayouts:
    def __init__(self, dbcs: Sequence[Dbc], channels: list[str]) -> None:
        self._catalogue = MessageCatalogue(dbcs, channels)
        self._mismatches = [note for dbc in dbcs for note in dbc.skipped]
        self._missing_ids: list[str] = []

    def get_notes(self) -> list[str]:
        ids = self._missing_ids
        id_list = ", ".join(ids[:MAX_LISTED_IDS]) + ", ..." * (len(ids) > MAX_LISTED_IDS)
        return self._mismatches + [f"{len(ids)} IDs are not in the DBC: {id_list}"] * bool(ids)

    def build_layout(self, series: Series, timing: Timing) -> Layout:
        size = series.payloads.shape[1]
        message = self._catalogue.find_message(series.can_id, series.channel, size)
        if message is None:
            self._missing_ids += (
                [] if series.can_id & REMOTE_FLAG else [format_can_id(series.can_id)]
            )
            return infer_layout(series, timing)
        if message.length != size:
            self._report_mismatch(series, message.name, f"has {size} bytes, not {message.length}")
        layout = infer_layout(series, timing, _get_usable_selector(message, series))
        layout.name = message.name
        layout.definitions = build_definitions(message, series)
        for page_index in range(len(layout.pages)):
            page = layout.select_page(series, page_index)
            for signal in message.signals:
                field = _convert_to_field(signal, size)
                if field and len(page) and _is_on_page(signal, message, layout, page_index, size):
                    self._adopt_signal(signal, field, page, layout, page_index)
        layout.signals.sort(
            key=lambda existing: (existing.page_index, locate_lowest_bit(existing.field))
        )
        return layout

    def _adopt_signal(
        self, signal: Signal, span: Field, page: Series, layout: Layout, page_index: int
    ) -> None:
        raw, size = page.read(span), page.payloads.shape[1]
        width = int(np.bitwise_or.reduce(raw ^ raw[0])).bit_length()
        if not 0 < width <= MAX_FIELD_BITS:
            return
        active_field = create_field(*locate_lowest_bit(span), width, span.big_endian)
        active_mask = build_mask_array([active_field], size)
        if (active_mask & build_mask_array(layout.framing_fields, size)).any():
            return
        if not _is_in_range(signal, page, span):
            self._report_mismatch(
                page, signal.name, f"leaves its range, {signal.minimum} to {signal.maximum}"
            )
            return
        overlapping = [
            existing
            for existing in layout.signals
            if existing.page_index == page_index
            and (build_mask_array([existing.field], size) & active_mask).any()
        ]
        if any(_is_reversed(active_field, existing.field, size) for existing in overlapping):
            self._report_mismatch(page, signal.name, "has its bytes in the other order")
            return
        if not learn_signal(page, active_field, span, signal.name):
            if (
                any(
                    (build_mask_array([existing.field], size) & ~active_mask).any()
                    for existing in overlapping
                )
                and width > 4
            ):
                self._report_mismatch(page, signal.name, "cuts across a quantity that moves as one")
            return
        # An inferred signal is kept unless the DBC signal contains its upper half.
        if all(
            not existing.declared and _contains_upper_half(span, existing, size)
            for existing in overlapping
        ):
            limits = (signal.minimum, signal.maximum)
            adopted = SignalLayout(
                signal.name, page_index, active_field, span, declared=True, signed=signal.is_signed
            )
            adopted = replace(adopted, scale=signal.scale, offset=signal.offset, limits=limits)
            kept = [existing for existing in layout.signals if existing not in overlapping]
            layout.signals = [*kept, replace(adopted, unit=signal.unit or "")]

    def _report_mismatch(self, series: Series, name: str, description: str) -> None:
        self._mismatches.append(
            f"unlike in the DBC, {name} ({format_can_id(series.can_id)}) {description}"
        )


def _convert_to_field(signal: Signal, size: int) -> Field | None:
    """Return None if `signal` is not an integer or extends beyond `size` bytes."""
    definition = define_dbc_signal(signal)
    return definition.field if definition and definition.min_length <= size else None


def _get_declared_selector(message: Message, size: int) -> Field | None:
    selectors = [signal for signal in message.signals if signal.is_multiplexer]
    return (
        _convert_to_field(selectors[0], size)
        if len(selectors) == 1 and selectors[0].length <= 8
        else None
    )


def _get_usable_selector(message: Message, series: Series) -> Field | None:
    field = _get_declared_selector(message, series.payloads.shape[1])
    return field if field and 1 < len(np.unique(series.read(field))) <= MAX_PAGES else None


def _is_on_page(
    signal: Signal, message: Message, layout: Layout, page_index: int, size: int
) -> bool:
    if signal.multiplexer_ids is None:
        return True
    same_selector = layout.selector and layout.selector == _get_declared_selector(message, size)
    return bool(same_selector) and layout.pages[page_index] in signal.multiplexer_ids


def _is_in_range(signal: Signal, page: Series, field: Field) -> bool:
    if signal.minimum is None or signal.maximum is None:
        return True
    raw = page.read(field)
    raw = raw[raw != (1 << field.width) - 1]
    values = (raw - (raw >> field.width - 1 << field.width) * signal.is_signed) * signal.scale
    tolerance = abs(signal.scale)
    outside = ~(
        (signal.minimum - tolerance <= values + signal.offset)
        & (values + signal.offset <= signal.maximum + tolerance)
    )
    return bool(outside.sum() <= MAX_OUT_OF_RANGE_RATIO * len(page))


def _is_reversed(declared: Field, inferred: Field, size: int) -> bool:
    """Compare byte orders directly: a slowly varying signal is smooth in both."""
    shared = build_mask_array([declared], size) & build_mask_array([inferred], size)
    return declared.big_endian != inferred.big_endian and int(np.count_nonzero(shared)) > 1


def _contains_upper_half(span: Field, existing: SignalLayout, size: int) -> bool:
    inferred, half = existing.field, existing.field.width // 2
    upper_half = Field(
        inferred.start, inferred.shift + half, inferred.width - half, inferred.big_endian
    )
    return not (build_mask_array([upper_half], size) & ~build_mask_array([span], size)).any()
