"""Plots an incident's signal, as received and as forwarded."""

from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from gatewayd.common.axis import Axis, Tick
from gatewayd.evaluation.outcomes import PASSED_OK, Outcome
from gatewayd.evaluation.report.timeline import STATES, get_state_index
from gatewayd.frames.frame import Frame, format_can_id
from gatewayd.model.bit_field import BitField
from gatewayd.model.schema import Message, Model, Signal
from gatewayd.model.signal_decoder import SignalDecoder, format_signal_label

WIDTH_PIXELS, HEIGHT_PIXELS = 900, 160
MARKER_GRID_PIXELS = 2  # markers of one state in the same grid cell are drawn once
MAX_TIME_TICKS = 10
FORWARDED = "forwarded"  # the line; the other series are markers, one series per state

type Series = list[tuple[float, float]]
"""Pairs of seconds into the log and a physical value."""


class FrameSample(NamedTuple):
    seconds: float
    frame: Frame
    outcome: Outcome


@dataclass(frozen=True)
class SignalPlot:
    title: str
    paths: dict[str, str]  # SVG path data, by series name
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def plot_signal(
    model: Model, can_id: int, label: str, samples: list[FrameSample]
) -> SignalPlot | None:
    """Plots the signal of `can_id` with that `label`, or the most deviant one if it is empty.

    Returns None unless at least two `samples` carry the signal.
    """
    signals = [
        signal
        for signal in model.signals
        if model.messages[signal.message_index].can_id == can_id
        and label in ("", signal.name, format_signal_label(signal.name, signal.unit))
    ]
    candidates = []
    for signal in signals:
        page_samples = _filter_by_page(model.messages[signal.message_index], signal, samples)
        if len(page_samples) > 1:
            candidates.append((signal, page_samples))
    if not candidates:
        return None
    signal, samples = max(candidates, key=lambda candidate: _measure_deviation(*candidate))
    decode_value = SignalDecoder(signal).get_physical_value
    series: dict[str, Series] = {name: [] for name in (FORWARDED, *STATES)}
    for seconds, frame, outcome in samples:
        series[STATES[get_state_index(outcome)]].append((seconds, decode_value(frame)))
        if (payload := outcome.get_delivered_payload(frame)) is not None:
            series[FORWARDED].append((seconds, decode_value(frame.with_data(payload))))
    return _build_plot(f"{format_can_id(can_id)} {signal.name} ({signal.unit or 'raw'})", series)


def _filter_by_page(
    message: Message, signal: Signal, samples: list[FrameSample]
) -> list[FrameSample]:
    if message.selector is None:
        return samples
    selector, page = BitField(message.selector), message.pages[signal.page_index]
    return [sample for sample in samples if selector.read(sample.frame) == page.selector]


def _measure_deviation(signal: Signal, samples: list[FrameSample]) -> float:
    """The distance of flagged values from their repairs or, without repairs, from the last `ok`
    value, as a fraction of the signal's range."""
    decode = SignalDecoder(signal).get_unwrapped_value
    last_ok_frame = samples[0].frame
    repair_distances: list[int] = []
    suspect_distances = [0]
    for _, frame, outcome in samples:
        if outcome.repaired_payload is not None:
            repaired_frame = frame.with_data(outcome.repaired_payload)
            repair_distances.append(abs(decode(frame) - decode(repaired_frame)))
        elif outcome != PASSED_OK:
            suspect_distances.append(abs(decode(frame) - decode(last_ok_frame)))
        else:
            last_ok_frame = frame
    distance = median(repair_distances) if repair_distances else fmean(suspect_distances)
    return distance / max(signal.high - signal.low, 1)


def _build_plot(title: str, series: dict[str, Series]) -> SignalPlot:
    times, values = zip(*(point for points in series.values() for point in points), strict=True)
    x_axis, y_axis = Axis(times, 0, WIDTH_PIXELS), Axis(values, HEIGHT_PIXELS, 0)
    paths = {}
    for name, points in series.items():
        if points and name != "ok":  # the forwarded line already shows the `ok` frames
            pixels = [
                (round(x_axis.get_coordinate(seconds)), round(y_axis.get_coordinate(value)))
                for seconds, value in points
            ]
            paths[name] = _format_line(pixels) if name == FORWARDED else _format_markers(pixels)
    return SignalPlot(title, paths, x_axis.get_ticks(MAX_TIME_TICKS), y_axis.get_ticks())


def _format_line(pixels: list[tuple[int, int]]) -> str:
    return "M" + " ".join(f"{x},{y}" for x, y in dict.fromkeys(pixels))


def _format_markers(pixels: list[tuple[int, int]]) -> str:
    markers = {(x // MARKER_GRID_PIXELS, y // MARKER_GRID_PIXELS): (x, y) for x, y in pixels}
    return "".join(f"M{x},{y}h0" for x, y in markers.values())
