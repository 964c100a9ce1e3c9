"""Fits the model parameters that follow directly from the traffic."""

from collections import Counter
from dataclasses import asdict

import numpy as np

from gatewayd.learning.estimators.references import assign_references
from gatewayd.learning.estimators.resampling import SignalGrid, SignalTrace, resample_signals
from gatewayd.learning.estimators.signals import learn_signal
from gatewayd.learning.estimators.surprisal import learn_surprisal_tables
from gatewayd.learning.estimators.timing import learn_timing
from gatewayd.learning.layout.framing import build_mask_array
from gatewayd.learning.layout.inference import Layout
from gatewayd.learning.traffic import Series, Traffic
from gatewayd.model.enforcement import enforce_all_checks
from gatewayd.model.schema import Message, Model, Page, ScorerParameters, Signal

# Before calibration, every slightly unusual frame gets the detailed checks.
UNCALIBRATED_SCORER = ScorerParameters(
    centroid=[0.0] * 5, spread=[0.4, 0.4, 24.0, 8.0, 1.0], inspection_threshold=1.0, threshold=1e3
)


def fit_model(traffic: Traffic, layouts: list[Layout]) -> tuple[Model, SignalGrid]:
    """Fit one message per series. Calibration sets its scorer, burst limit and levels."""
    model = Model(channels=traffic.channels, messages=[], seconds=traffic.seconds * traffic.timed)
    tables = bytearray()
    traces: list[SignalTrace] = []
    for series, layout in zip(traffic.series, layouts, strict=True):
        message = _fit_message(series, layout, traffic.timed)
        content_mask = ~build_mask_array(layout.framing_fields, series.payloads.shape[1])
        for page_index, selector in enumerate(layout.pages):
            page = layout.select_page(series, page_index)
            typical_payload = bytes(
                np.bincount(byte, minlength=1).argmax() for byte in page.payloads.T
            )
            message.pages.append(
                Page(selector=selector, table_offset=len(tables), typical_payload=typical_payload)
            )
            tables += learn_surprisal_tables(
                page.payloads & content_mask, page.contiguous, not layout.selector
            )
            period = message.period * len(layout.pages)
            signals = _fit_signals(page, layout, len(model.messages), page_index)
            traces += [SignalTrace(signal, page, period) for signal in signals]
        model.messages.append(message)
    model.surprisal_tables = bytes(tables)
    model.signals = [trace.signal for trace in traces]
    grid = resample_signals(traces, traffic.spans)
    if traffic.timed:
        assign_references(grid)
    return model, grid


def _fit_message(series: Series, layout: Layout, timed: bool) -> Message:
    lengths = [length for length, _ in Counter(series.lengths.tobytes()).most_common()]
    message = Message(
        can_id=series.can_id,
        channel=series.channel,
        name=layout.name,
        definitions=layout.definitions,
        frame_count=len(series),
        lengths=lengths or [series.payloads.shape[1]],
        max_length=series.payloads.shape[1],
        max_burst=0.0,
        counters=layout.counters,
        checksum=layout.checksum,
        selector=layout.selector,
        pages=[],
        opaque=layout.opaque,
        scorer=UNCALIBRATED_SCORER,
        checks=enforce_all_checks(),
        **asdict(learn_timing(series, timed)),
    )
    if layout.checksum and not layout.checksum_confirmed:
        message.restrict_check("checksum", "the traffic does not prove its scheme")
    return message


def _fit_signals(page: Series, layout: Layout, message_index: int, page_index: int) -> list[Signal]:
    signals = []
    for signal_layout in layout.signals:
        if signal_layout.page_index == page_index and (
            signal := learn_signal(
                page, signal_layout.field, signal_layout.span, signal_layout.name
            )
        ):
            signal.message_index, signal.page_index, signal.unit = (
                message_index,
                page_index,
                signal_layout.unit,
            )
            modulus = 1 << signal.field.width
            below_zero = signal.origin > 0 or (signal_layout.signed and signal.low >= modulus // 2)
            signal.offset = (
                signal_layout.offset + (signal.origin - modulus * below_zero) * signal_layout.scale
            )
            signal.scale, signal.limits = signal_layout.scale, signal_layout.limits
            signals.append(signal)
    return signals
